<Raddle>
  <compiler>clang++</compiler>
  <compileFlags>-march=haswell</compileFlags>
</Raddle>
