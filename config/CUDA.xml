<!-- The CUDA target's defaults. To change one, copy this file as docs/configuration.md describes. -->
<Raddle>
  <compiler> nvcc </compiler>   <!-- Never run: it locates a toolkit, whose NVRTC compiles the kernels. -->
  <arch> auto </arch>           <!-- The GPU's own, or a comma list of 9.0, 90 or sm_90. -->
  <compileFlags></compileFlags> <!-- Those that NVRTC shares with nvcc, such as -lineinfo. -->
</Raddle>
