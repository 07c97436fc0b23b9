//! Weighs a program's work against the cost of starting a GPU and moving data to it, for the target `auto`.
//!
//! The rates were measured on 16 Xeon cores and an H100. The choice depends only on the program, its sizes and the
//! machine, so that a run gives the same bits every time.

use std::num::NonZeroUsize;
use std::{fmt, thread};

use raddle_compiler::effort::{Effort, NodeEffort};
use raddle_compiler::pipeline::Device;

use crate::Options;
use crate::drafts::Drafts;
use crate::staging::Staged;

/// Starting the driver and a context with one hardware queue, and ending them.
const GPU_START_SECONDS: f64 = 0.24;
const FURTHER_QUEUE_SECONDS: f64 = 0.013;
const USUAL_QUEUES: usize = 8;
const NODE_SECONDS_ON_GPU: f64 = 5e-6;

/// A near tie goes to the CPU, which leaves the GPU free and is spared a second compiler.
const LEAST_GAIN: f64 = 1.1;

/// For each second. Those of a CPU are for one core, and the memory serves only so many at that rate.
const CPU_OPERATIONS: f64 = 6.5e9;
const CPU_BYTES: f64 = 7e9;
const GPU_OPERATIONS: f64 = 3e13;
const GPU_THREAD_OPERATIONS: f64 = 2e8;
const GPU_BYTES: f64 = 2e12;
const TRANSFER_BYTES: f64 = 5e9;
const MOST_CORES_ON_MEMORY: f64 = 12.0;

/// Seconds of a whole process, apart from what every target spends.
#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    pub cpu: f64,
    /// Only a bound, where starting and moving the data already lose.
    pub gpu: f64,
    /// The inputs and the results.
    pub bytes: f64,
}

impl Forecast {
    pub(crate) fn new(staged: &Staged, drafts: &Drafts, options: &Options) -> Self {
        let on_cpu = drafts.for_cpu(staged);
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get) as f64;
        let (inputs, results) = (staged.input_bytes() as f64, on_cpu.effort.result_bytes);
        let moving = (inputs + results) / (TRANSFER_BYTES * cores.min(MOST_CORES_ON_MEMORY / 2.0));
        let mut forecast =
            Self { cpu: seconds(&on_cpu.effort, cores), gpu: GPU_START_SECONDS + moving, bytes: inputs + results };
        if forecast.favours_gpu() {
            let on_gpu = drafts.for_gpu(staged);
            let queues =
                if options.owns_process { options.gpu.streams_for(on_gpu.streams()).get() } else { USUAL_QUEUES };
            forecast.gpu += FURTHER_QUEUE_SECONDS * (queues - 1) as f64 + seconds(&on_gpu.effort, cores);
        }
        forecast
    }

    pub fn favours_gpu(self) -> bool {
        LEAST_GAIN * self.gpu < self.cpu
    }

    pub(crate) fn fits(self, memory: usize) -> bool {
        self.bytes < memory as f64
    }
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "about {:.3} s on the CPU, and at least {:.3} s on a GPU with its start", self.cpu, self.gpu)
    }
}

fn seconds(effort: &Effort, cores: f64) -> f64 {
    let of_node = |&NodeEffort { device, is_parallel, runs, operations, bytes }: &NodeEffort| {
        let cores = if is_parallel { cores } else { 1.0 };
        runs * match device {
            Device::Cpu | Device::Driver | Device::Executors => {
                (operations / (CPU_OPERATIONS * cores)).max(bytes / (CPU_BYTES * cores.min(MOST_CORES_ON_MEMORY)))
            }
            Device::Gpu if is_parallel => NODE_SECONDS_ON_GPU + (operations / GPU_OPERATIONS).max(bytes / GPU_BYTES),
            Device::Gpu => NODE_SECONDS_ON_GPU + operations / GPU_THREAD_OPERATIONS,
        }
    };
    effort.nodes.iter().map(of_node).fold(0.0, |sum, node| sum + node)
}
