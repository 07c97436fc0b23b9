<Raddle>
  <compiler>aarch64-linux-gnu-g++</compiler>
  <compileFlags>-march=armv8-a</compileFlags>
</Raddle>
