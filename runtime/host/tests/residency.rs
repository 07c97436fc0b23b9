//! What moves between the host and the GPU, and when, against a device that is only memory.

mod common;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use common::{Programs, results, scalar, vector};
use raddle_host::{Action, Batch, Device, DeviceState, Error, GpuLimits, Machine};

static PROGRAMS: LazyLock<Programs> = LazyLock::new(|| Programs::compile("gpu"));

const LENGTH: u64 = 100_000;
const BYTES: usize = LENGTH as usize * 8;
const NEVER: u64 = u64::MAX;

#[derive(Clone, Default)]
struct Fake(Arc<Mutex<Card>>);

#[derive(Default)]
struct Card {
    blocks: BTreeMap<u64, Vec<u64>>,
    allocations: u64,
    capacity: usize,
    uploaded: usize,
    downloaded: usize,
    waits: usize,
}

impl Fake {
    fn machine(capacity: usize) -> (Self, Machine) {
        let fake = Self(Arc::new(Mutex::new(Card { capacity, ..Card::default() })));
        let limits = GpuLimits { streams: Some(NonZeroUsize::MIN), memory: None };
        (fake.clone(), Machine::new(None, Some(Box::new(fake))).with_gpu_limits(limits))
    }

    fn card(&self) -> MutexGuard<'_, Card> {
        self.0.lock().expect("no earlier panic")
    }
}

impl Card {
    fn at<T: bytemuck::Pod>(&mut self, address: u64, count: usize) -> &mut [T] {
        let (start, block) = self.blocks.range_mut(..=address).next_back().expect("a live block");
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(block);
        bytemuck::cast_slice_mut(&mut bytes[(address - start) as usize..][..count * size_of::<T>()])
    }

    fn launch(&mut self, kernel: usize, address: u64, arguments: &[u64]) {
        let mut state = self.at::<DeviceState>(address, 1)[0];
        match (state.faulted, kernel, arguments) {
            (0, 0, &[to, from, length, limit]) => self.increment(&mut state, [to, from, length, limit]),
            (0, 1, &[lines, first_fault]) => self.print(&mut state, [lines, first_fault]),
            _ => assert_ne!(state.faulted, 0),
        }
        self.at(address, 1)[0] = state;
    }

    fn increment(&mut self, state: &mut DeviceState, [to, from, length, limit]: [u64; 4]) {
        let elements = self.at::<u64>(from, length as usize).to_vec();
        match elements.iter().find(|&&element| element >= limit) {
            Some(&element) => (state.faulted, state.fault_site, state.fault_values[0]) = (1, 5, element),
            None => self.at(to, length as usize).iter_mut().zip(elements).for_each(|(to, from)| *to = from + 1),
        }
    }

    /// Runs backwards, as a GPU may.
    fn print(&mut self, state: &mut DeviceState, [lines, first_fault]: [u64; 2]) {
        for line in (0..lines).rev() {
            if state.log_used + 4 <= state.log_capacity {
                self.at(state.log + 8 * state.log_used, 4).copy_from_slice(&[line, 3, 1, line * 10]);
            }
            state.log_used += 4;
            if line >= first_fault {
                (state.faulted, state.fault_order) = (1, state.fault_order.min(line as i64));
            }
        }
    }
}

impl Device for Fake {
    fn allocate(&mut self, bytes: usize) -> Result<u64, Error> {
        let mut card = self.card();
        if bytes + card.blocks.values().map(|block| block.len() * 8).sum::<usize>() > card.capacity {
            return Err(Error::OutOfMemory { place: "GPU", bytes: bytes as u64, left: None });
        }
        card.allocations += 1;
        let address = card.allocations << 32;
        card.blocks.insert(address, vec![0xdead_dead_dead_dead; bytes / 8]);
        Ok(address)
    }

    fn free(&mut self, address: u64) {
        assert!(self.card().blocks.remove(&address).is_some());
    }

    fn submit(&mut self, batch: &Batch) -> Result<(), Error> {
        for step in &batch.steps {
            match &step.action {
                Action::Launch { kernel, words, .. } => self.card().launch(*kernel, words[0], &words[1..]),
                &Action::Copy { to, from, bytes } => {
                    let contents = self.card().at::<u8>(from, bytes).to_vec();
                    self.card().at(to, bytes).copy_from_slice(&contents);
                }
                Action::Write { to, bytes } => self.upload(*to, bytes)?,
                Action::Wait(_) => {}
            }
        }
        Ok(())
    }

    fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        self.card().uploaded += bytes.len();
        self.card().at(address, bytes.len()).copy_from_slice(bytes);
        Ok(())
    }

    fn read(&mut self, pieces: &mut [(u64, &mut [u8])]) -> Result<(), Error> {
        let mut card = self.card();
        card.waits += 1;
        for (address, into) in pieces.iter_mut().filter(|piece| !piece.1.is_empty()) {
            card.downloaded += into.len();
            into.copy_from_slice(card.at(*address, into.len()));
        }
        Ok(())
    }
}

#[test]
fn inputs_upload_once_and_results_download_on_request() {
    let (fake, mut machine) = Fake::machine(usize::MAX);
    machine.bind(&[vector(0..LENGTH), scalar(10), scalar(NEVER)]);
    for _ in 0..4 {
        PROGRAMS.call(&mut machine, "count_up", &[1]).status.unwrap();
    }
    let counts = |card: &Card| (card.uploaded / BYTES, card.downloaded / BYTES, card.waits, card.allocations);
    assert_eq!(counts(&fake.card()), (1, 0, 4, 4));
    assert!(results(&mut machine)[0].bytes() == vector(10..LENGTH + 10).bytes());
    assert_eq!(counts(&fake.card()), (1, 1, 5, 4));
    drop(machine);
    assert!(fake.card().blocks.is_empty());
}

#[test]
fn an_array_is_duplicated_wherever_it_is() {
    for (length, rounds) in [(0, 2), (5, 0), (5, 1), (LENGTH, 0), (LENGTH, 1)] {
        let (_, mut machine) = Fake::machine(usize::MAX);
        machine.bind(&[vector(0..length), scalar(rounds), scalar(NEVER)]);
        for _ in 0..2 {
            PROGRAMS.call(&mut machine, "count_up", &[1]).status.unwrap();
            assert!(results(&mut machine)[0].bytes() == vector(rounds..length + rounds).bytes());
        }
    }
}

#[test]
fn a_few_elements_move_alone_and_many_move_the_array() {
    for (length, doubled, arrays_moved) in [(LENGTH, 3, 0), (LENGTH, 5000, 1), (2000, 2, 1), (2000, 2000, 1)] {
        let (fake, mut machine) = Fake::machine(usize::MAX);
        machine.bind(&[vector(0..length), scalar(doubled), scalar(NEVER)]);
        PROGRAMS.call(&mut machine, "double_some", &[1]).status.unwrap();
        assert_eq!(fake.card().downloaded / (length as usize * 8), arrays_moved);
        assert!(fake.card().waits < 20);
        let expected = vector((0..length).map(|i| if i < doubled { 2 * i + 3 } else { i + 2 }));
        assert!(results(&mut machine)[0].bytes() == expected.bytes());
    }
}

#[test]
fn a_kernel_fault_stops_the_host_and_leaves_the_device_usable() {
    let (_, mut machine) = Fake::machine(usize::MAX);
    // Noticed at the end of the call, at a print, at a peek and at a download.
    for (name, length, count) in
        [("count_up", 50, 3), ("double_some", 50, 0), ("double_some", LENGTH, 1), ("double_some", 50, 1)]
    {
        machine.bind(&[vector(0..length), scalar(count), scalar(40)]);
        let outcome = PROGRAMS.call(&mut machine, name, &[1]);
        assert!(matches!(outcome.status, Err(Error::Fault { site: 5, values }) if values[0] == 40));
        assert_eq!(outcome.lines, []);
        machine.bind(&[vector(0..3), scalar(2), scalar(40)]);
        PROGRAMS.call(&mut machine, "count_up", &[1]).status.unwrap();
        assert_eq!(results(&mut machine)[0].bytes(), vector(2..5).bytes());
    }
}

#[test]
fn kernel_lines_are_sorted_and_outgrow_the_log() {
    let (_, mut machine) = Fake::machine(usize::MAX);
    for (lines, first_fault) in [(5, NEVER), (50_000, 30_000), (0, NEVER), (200_000, NEVER)] {
        machine.bind(&[scalar(lines), scalar(first_fault)]);
        let outcome = PROGRAMS.call(&mut machine, "print_lines", &[]);
        assert_eq!(outcome.status.is_ok(), first_fault == NEVER);
        let expected = (0..lines).filter(|&line| line <= first_fault).map(|line| (3, vec![line * 10]));
        assert!(outcome.lines.into_iter().eq(expected));
    }
}

#[test]
fn a_full_device_is_an_error_that_the_machine_survives() {
    let (_, mut machine) = Fake::machine(2 * BYTES);
    machine.bind(&[vector(0..LENGTH), scalar(2), scalar(NEVER)]);
    let message = PROGRAMS.call(&mut machine, "count_up", &[1]).status.unwrap_err().to_string();
    assert_eq!(message, "out of GPU memory: the program needs 1.0 MB more");
    machine.bind(&[vector(0..LENGTH / 4), scalar(2), scalar(NEVER)]);
    PROGRAMS.call(&mut machine, "count_up", &[1]).status.unwrap();
}
