//! Which instructions this processor has.

/// The macro by which a C++ compiler says that it may use an extension, and whether this processor has that.
#[cfg(target_arch = "x86_64")]
pub fn processor_features() -> Vec<(&'static str, bool)> {
    macro_rules! detected {
        ($($name:literal: $feature:tt),*) => { vec![$(($name, is_x86_feature_detected!($feature))),*] };
    }
    detected!(
        "__AVX512F__": "avx512f", "__AVX512BW__": "avx512bw", "__AVX512CD__": "avx512cd", "__AVX512DQ__": "avx512dq",
        "__AVX512VL__": "avx512vl", "__AVX512VBMI__": "avx512vbmi", "__AVX512VPOPCNTDQ__": "avx512vpopcntdq",
        "__AVX2__": "avx2", "__AVX__": "avx", "__FMA__": "fma", "__F16C__": "f16c", "__BMI__": "bmi1", "__BMI2__": "bmi2",
        "__LZCNT__": "lzcnt", "__MOVBE__": "movbe", "__POPCNT__": "popcnt", "__SSE4_2__": "sse4.2"
    )
}

#[cfg(not(target_arch = "x86_64"))]
pub fn processor_features() -> Vec<(&'static str, bool)> {
    Vec::new()
}
