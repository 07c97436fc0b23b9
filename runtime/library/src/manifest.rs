//! What a built library tells the runtime about itself. It holds this as JSON.

use raddle_host::GpuInfo;
use raddle_value::{Assumption, InputSource, ScalarType, Tree};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub arguments: Vec<Leaf>,
    pub results: Vec<Leaf>,
    /// The best first.
    pub variants: Vec<Variant>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Leaf {
    /// As the header spells it.
    pub name: String,
    pub element: ScalarType,
    pub rank: usize,
}

/// The program as compiled for one class of sizes and one kind of processor, with or without a GPU.
#[derive(Serialize, Deserialize)]
pub struct Variant {
    pub machine: String,
    /// What the arguments must meet. The last variant for each processor and each cubin's arch takes any.
    pub conditions: Vec<Assumption>,
    /// What the processor must have, among [`raddle_host::processor_features`].
    pub features: Vec<String>,
    pub kernels: Option<Kernels>,
    pub sources: Vec<InputSource>,
    pub faults: Vec<Fault>,
    pub prints: Vec<Print>,
    /// Each one's library and symbol.
    pub externs: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Kernels {
    /// The compute capability times ten.
    pub arch: u32,
    /// Present for PTX, which a driver of this CUDA version or a later one compiles for any later GPU.
    pub least_driver: Option<(u32, u32)>,
    /// Each one's name, and the bytes of shared memory that its launch asks for.
    pub list: Vec<(String, usize)>,
    pub streams: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Fault {
    pub template: String,
    pub types: Vec<ScalarType>,
    /// The lines of the diagnostic that follow its message.
    pub place: String,
}

#[derive(Serialize, Deserialize)]
pub struct Print {
    pub arguments: Vec<Tree<(ScalarType, usize)>>,
    /// `FILE:LINE`, if the line is a warning.
    pub warns_at: Option<String>,
}

impl Kernels {
    pub fn suit(&self, gpu: &GpuInfo) -> bool {
        self.arch <= gpu.arch && self.least_driver.map_or(self.arch / 10 == gpu.arch / 10, |least| gpu.driver >= least)
    }
}

impl Manifest {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }
}
