<?xml version="1.0"?>
<OldExternalLib>
<compiler></compiler> <!-- blank, so the default -->
<make> make -j </make>
<compileFlags> -w -O3 -std=c++11 -pthread -ffast-math -DANSWER=(6*7) -I${RADDLE_UNSET_HOME} </compileFlags>
<headers>
  <!-- nothing here -->
  <path> ${RADDLE_UNSET_HOME}/include </path>
  <path>${CARGO_PKG_NAME}/a&amp;b</path>
</headers>
<linkFlags> -shared -Ofast -Wl,-rpath,$ORIGIN </linkFlags>
<libs><library> m </library></libs>
</OldExternalLib>
