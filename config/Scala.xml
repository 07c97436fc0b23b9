<!-- The Scala target's defaults. To change one, copy this file as docs/configuration.md describes. -->
<Raddle>
  <compiler> scalac </compiler> <!-- Locates the jars of a Scala 2.13 compiler. Without one, see raddle setup scala. -->
  <arch> auto </arch> <!-- The bits in a vector: auto, scalar, or a comma list of 128, 256 and 512. -->
  <compileFlags></compileFlags>
</Raddle>
