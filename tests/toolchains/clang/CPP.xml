<Raddle>
  <compiler>clang++</compiler>
</Raddle>
