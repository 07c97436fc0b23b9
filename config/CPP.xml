<!-- The C++ target's defaults. To change one, copy this file as docs/configuration.md describes. -->
<Raddle>
  <compiler></compiler>         <!-- Empty: $CXX, else g++, clang++ or c++. -->
  <compileFlags></compileFlags> <!-- Added to Raddle's own. A -march here also sets the vector width. -->
  <linkFlags></linkFlags>
  <headers>
    <path></path>
  </headers>
  <libs>
    <path></path>               <!-- Also searched for the libraries of extern functions. -->
    <library></library>
  </libs>
</Raddle>
