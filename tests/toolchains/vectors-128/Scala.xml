<Raddle>
  <arch> 128 </arch>
</Raddle>
