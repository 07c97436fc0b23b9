<Raddle>
  <compileFlags>-march=haswell</compileFlags>
</Raddle>
