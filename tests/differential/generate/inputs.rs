//! The inputs that a batch of programs shares.

use fastrand::Rng;
use raddle_value::ScalarType::{self, Bool, F32, F64, I32, I64, U8, U32, U64};
use raddle_value::{Array, Scalar};

use super::{Size, TAME, Term};

pub struct Inputs {
    inputs: Vec<(Term, Array)>,
    /// `keys` has `n` entries below `k`, and `offsets` cuts `0..n` into `segments`.
    pub(super) n: Size,
    pub(super) k: Size,
    pub(super) segments: Size,
    /// Roughly the most times that one expression may run.
    pub(super) work: usize,
}

impl Inputs {
    pub(super) fn new(rng: &mut Rng, long: u8) -> Self {
        // Several chunks; several tiles; empty; within one vector; and a few vectors with a tail.
        let (longest, work) = match (rng.u8(..100), rng.u8(..8)) {
            (share, _) if share < long => (1025..4500, 1000 * usize::from(long).max(5)),
            (share, _) if share < 3 * long => (257..600, 2_500),
            (_, 0) => (0..2, 100),
            (_, 1..4) => (2..9, 150),
            _ => (9..70, 300),
        };
        let long = |rng: &mut Rng| rng.usize(..longest.end);
        let short = |rng: &mut Rng| [0, 1, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33][rng.usize(..12)];
        let sizes = [("n", rng.usize(longest.clone())), ("m", long(rng)), ("d", short(rng)), ("k", short(rng).max(1))];
        let [n, m, d, k] = sizes.map(|(text, most)| Size { text: text.into(), most });
        let s = Size { text: "s".into(), most: 1 + long(rng) / 4 };
        let segments = Size { text: "(s - 1)".into(), most: s.most - 1 };

        let mut inputs = Vec::new();
        let mut add = |name: &str, element, shape: &[&Size], next: &mut dyn FnMut() -> Scalar| {
            let sizes: Vec<_> = shape.iter().map(|size| size.most).collect();
            let scalars = std::iter::repeat_with(next).take(sizes.iter().product());
            let shape = shape.iter().map(|&size| size.clone()).collect();
            inputs.push((
                Term { text: name.into(), element, shape, bound: TAME },
                Array::from_scalars(element, sizes, scalars),
            ));
        };
        let mut offsets: Vec<_> = (0..s.most).map(|_| (rng.f64().powi(3) * (n.most + 1) as f64) as i64).collect();
        offsets.sort_by_key(|offset| -offset);
        add("offsets", I64, &[&s], &mut || offsets.pop().unwrap_or_default().into());
        add("holes", F32, &[&n], &mut || {
            let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].get(rng.usize(..n.most + 3)).copied();
            special.map_or(ordinary(rng, F32), |special| Scalar::from_float(F32, special))
        });
        add("keys", I32, &[&n], &mut || Scalar::from_integer(I32, rng.i128(0..k.most as i128)));
        let others: [(_, _, &[_]); 15] = [
            ("flags", Bool, &[&n]),
            ("bytes", U8, &[&n]),
            ("words", U32, &[&m]),
            ("hashes", U64, &[&n]),
            ("ints", I32, &[&m]),
            ("grid", I32, &[&n, &d]),
            ("longs", I64, &[&n]),
            ("doubles", F64, &[&n]),
            ("ys", F32, &[&m]),
            ("centers", F32, &[&k, &d]),
            ("points", F32, &[&n, &d]),
            ("xs", F32, &[&n]),
            ("a", I64, &[]),
            ("b", I32, &[]),
            ("h", F32, &[]),
        ];
        others.into_iter().for_each(|(name, element, shape)| add(name, element, shape, &mut || ordinary(rng, element)));
        Self { inputs, n, k, segments, work }
    }

    /// Each parameter's name and value.
    pub fn arguments(&self, trip: Option<u64>) -> Vec<(&str, Array)> {
        let trip = Scalar::from_float(F64, trip.map_or(-1.0, |seed| seed as f64)).into();
        self.inputs.iter().map(|(term, array)| (term.text.as_str(), array.clone())).chain([("trip", trip)]).collect()
    }

    pub fn parameters(&self) -> String {
        let declared = self.terms().map(|Term { text, element, shape, .. }| {
            let sizes: Vec<_> = shape.into_iter().map(|size| size.text).collect();
            format!("{text}: {element}[{}], ", sizes.join(", ")).replace("[]", "")
        });
        declared.collect::<String>() + "trip: f64"
    }

    pub(super) fn terms(&self) -> impl Iterator<Item = Term> {
        self.inputs.iter().map(|input| input.0.clone())
    }
}

/// Mostly small, so that comparisons go both ways, and now and then at the edge of an integer type.
fn ordinary(rng: &mut Rng, element: ScalarType) -> Scalar {
    let value = match (element.range(), rng.u8(..24)) {
        _ if element == Bool => rng.i128(0..2),
        (Some((least, _)), 0) => least,
        (Some((_, greatest)), 1) => greatest,
        (Some((least, greatest)), 2) => rng.i128(least..greatest),
        (Some((0, _)), _) => rng.i128(0..20),
        _ => rng.i128(-9..10),
    };
    Scalar::from_integer(element, value)
}
