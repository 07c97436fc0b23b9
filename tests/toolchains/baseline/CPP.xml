<Raddle>
  <compileFlags>-march=x86-64</compileFlags>
</Raddle>
