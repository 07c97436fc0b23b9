//! The calls to NVIDIA's driver, against a stand-in for its library.

mod common;

use common::{Programs, results, scalar, vector};
use raddle_host::{Action, Batch, Cuda, Device, Error, GpuInfo, Machine, Step};

#[test]
fn transfers_and_kernels_keep_their_order() {
    let (_driver, programs) = (Programs::compile("libcuda"), Programs::compile("gpu"));
    let gpu = GpuInfo::find().unwrap();
    assert_eq!((gpu.name.as_str(), gpu.arch, gpu.driver), ("Shim", 90, (13, 2)));
    // SAFETY: the stand-in does not read the image.
    let load = |kernel: &str| unsafe { Cuda::open(&gpu).unwrap().load(&0, &[(kernel.into(), 0)]) };
    let message = load("absent").err().unwrap().to_string();
    assert_eq!(message, "the GPU failed to load the kernels: refused (CUDA error 500)");

    let mut cuda = load("increment").unwrap();
    let message = cuda.allocate(1 << 40).unwrap_err().to_string();
    assert_eq!(message, "out of GPU memory: the program needs 1.1 TB more, and 2.1 GB is left");
    // More small writes than the page-locked memory holds at once.
    let (address, mut bytes) = (cuda.allocate(3_000_000).unwrap(), vec![0; 3_000_000]);
    let writes = (0..300).map(|piece| Step {
        stream: piece as usize % 3,
        action: Action::Write { to: address + piece * 10_000, bytes: vec![piece as u8; 10_000] },
    });
    cuda.submit(&Batch { first_waits: Vec::new(), steps: writes.collect() }).unwrap();
    cuda.read(&mut [(address, &mut bytes)]).unwrap();
    assert!(bytes.iter().enumerate().all(|(position, &byte)| byte == (position / 10_000) as u8));
    cuda.free(address);

    // Enough for two threads, and no whole number of pieces.
    let sent: Vec<u8> = (0..251).collect::<Vec<_>>().repeat(140_001);
    let (address, mut bytes) = (cuda.allocate(sent.len()).unwrap(), vec![0; sent.len()]);
    cuda.upload(address, &sent).unwrap();
    cuda.read(&mut [(address, &mut bytes)]).unwrap();
    assert!(bytes == sent);
    cuda.free(address);

    let mut machine = Machine::new(None, Some(Box::new(cuda)));
    let on_another_thread = move || {
        for (length, doubled) in [(0, 0), (100, 100), (300_000, 5), (300_000, 1000)] {
            machine.bind(&[vector(0..=length), scalar(2), scalar(length)]);
            let outcome = programs.call(&mut machine, "count_up", &[1]);
            assert!(matches!(outcome.status, Err(Error::Fault { site: 5, values }) if values[0] == length));
            machine.bind(&[vector(0..length), scalar(doubled), scalar(u64::MAX)]);
            let outcome = programs.call(&mut machine, "double_some", &[1]);
            assert!(outcome.status.is_ok() && outcome.lines.len() == 1);
            let expected = vector((0..length).map(|i| if i < doubled { 2 * i + 3 } else { i + 2 }));
            assert!(results(&mut machine)[0].bytes() == expected.bytes());
        }
    };
    std::thread::spawn(on_another_thread).join().unwrap();
}
