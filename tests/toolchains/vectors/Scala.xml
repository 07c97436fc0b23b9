<Raddle>
  <arch> 128, 256, 512 </arch> <!-- The widest that this machine has, however little the work. -->
</Raddle>
