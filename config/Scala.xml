<!-- The Scala target's defaults. To change one, copy this file as docs/configuration.md describes. -->
<Raddle>
  <compiler> scalac </compiler> <!-- Locates the jars of a Scala 2.13 compiler. Without one, see raddle setup scala. -->
  <compileFlags></compileFlags>
</Raddle>
