<OldExternalLib>
<compiler> /no/such/toolkit/bin/nvcc </compiler> <!-- where nvcc was -->
<make> /usr/bin/make -j </make>
<arch> 2.0,3.0 </arch>
<compileFlags> -O3 -Xcompiler '-fPIC -w' --use_fast_math --ftz true -maxrregcount 64 -lineinfo --fmad=false </compileFlags>
<headers>
  <prefix> -I </prefix>
  <path> ${RADDLE_UNSET_HOME}/include </path>
  <path> /no/such/include </path>
</headers>
<libs>
  <prefix> -L </prefix>
  <path> /no/such/lib </path>
  <library> -lvanished </library>
</libs>
</OldExternalLib>
