<Raddle>
  <arch> 256 </arch>
</Raddle>
