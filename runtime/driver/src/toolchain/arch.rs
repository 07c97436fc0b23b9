//! What `<arch>` in `CUDA.xml` asks for, and whether the toolkit and the GPU can honour it.

use std::fmt;

use itertools::Itertools;
use raddle_host::GpuInfo;

use super::Nvrtc;
use crate::config::Config;

/// A compute capability times ten: 90 for 9.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arch(pub u32);

/// One for each family of GPUs, for a build on a machine that has none.
const FAMILIES: [Arch; 5] = [Arch(75), Arch(80), Arch(90), Arch(100), Arch(120)];

const IN_CUDA_13: [Arch; 12] = [
    Arch(75),
    Arch(80),
    Arch(86),
    Arch(87),
    Arch(88),
    Arch(89),
    Arch(90),
    Arch(100),
    Arch(103),
    Arch(110),
    Arch(120),
    Arch(121),
];

/// What to ask of NVRTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// Machine code, which runs within one family.
    Cubin(Arch),
    /// Code that the driver finishes compiling, for a GPU of a later family.
    Ptx(Arch),
}

/// The setting, with all that it is judged against.
pub struct ArchSetting<'a> {
    config: &'a Config,
    toolkit: (u32, u32),
    supported: &'a [Arch],
    gpu: Option<&'a GpuInfo>,
}

impl<'a> ArchSetting<'a> {
    /// With no NVRTC, it is judged against the one that `setup cuda` would install.
    pub fn new(config: &'a Config, nvrtc: Option<&'a Nvrtc>, gpu: Option<&'a GpuInfo>) -> Self {
        let (toolkit, supported) = nvrtc.map_or(((13, 0), &IN_CUDA_13[..]), |nvrtc| (nvrtc.version, &nvrtc.supported));
        Self { config, toolkit, supported, gpu }
    }

    pub fn is_auto(config: &Config) -> bool {
        config.arch.as_ref().is_none_or(|value| value.eq_ignore_ascii_case("auto"))
    }

    /// The code for this machine's GPU, or `None` for the GPU's own. The error is the message for the user.
    pub fn for_run(&self) -> Result<Option<Code>, String> {
        let listed = self.listed()?;
        let usable = listed.iter().copied().filter(|arch| self.supported.contains(arch)).collect_vec();
        if usable.is_empty() {
            return self.all_supported(&listed).map(|()| None);
        }
        let Some(gpu) = self.gpu else { return Ok(None) };
        match usable.into_iter().filter(|arch| arch.0 <= gpu.arch).max() {
            None => Err(self.complaint("the GPU is older")),
            Some(arch) if arch.0 / 10 == gpu.arch / 10 => Ok(Some(Code::Cubin(arch))),
            Some(arch) if gpu.driver >= self.toolkit => Ok(Some(Code::Ptx(arch))),
            Some(_) => {
                Err(self.complaint("the GPU is of a later family, and its driver is too old to convert the code"))
            }
        }
    }

    pub fn for_build(&self) -> Result<Vec<Arch>, String> {
        let listed = self.listed()?;
        self.all_supported(&listed)?;
        match (listed.iter().min(), self.gpu) {
            (None, Some(gpu)) => Ok(vec![Arch(gpu.arch)]),
            (None, None) => Ok(FAMILIES.into_iter().filter(|arch| self.supported.contains(arch)).collect()),
            (Some(oldest), Some(gpu)) if oldest.0 > gpu.arch => Err(format!(
                "{}. To build for another machine, hide this GPU with CUDA_VISIBLE_DEVICES=",
                self.complaint("the GPU is older")
            )),
            (Some(_), _) => Ok(listed),
        }
    }

    /// Empty for `auto`.
    fn listed(&self) -> Result<Vec<Arch>, String> {
        let value = self.config.arch.as_deref().filter(|_| !Self::is_auto(self.config)).unwrap_or_default();
        let items = value.split([',', ';']).flat_map(str::split_whitespace).map(|item| {
            Arch::parse(item).ok_or_else(|| self.complaint(&format!("`{item}` is not written like 9.0, 90 or sm_90")))
        });
        items.process_results(|archs| archs.sorted().dedup().collect())
    }

    fn all_supported(&self, listed: &[Arch]) -> Result<(), String> {
        let unsupported = listed.iter().filter(|arch| !self.supported.contains(arch)).collect_vec();
        let Some(newest) = unsupported.last() else { return Ok(()) };
        let is_dropped = self.supported.iter().all(|arch| arch > newest);
        let verb = if is_dropped { "has dropped" } else { "does not know" };
        Err(self.complaint(&format!(
            "CUDA {}.{} {verb} {}",
            self.toolkit.0,
            self.toolkit.1,
            unsupported.iter().join(" and ")
        )))
    }

    fn complaint(&self, why: &str) -> String {
        let right = match self.gpu {
            Some(gpu) => format!("{} for this {}, or auto", Arch(gpu.arch), gpu.name),
            None => format!("auto, or your GPU's among {}", self.supported.iter().join(", ")),
        };
        let Config { file, arch, .. } = self.config;
        format!("{file}: <arch> is {}, but {why}; the right value is {right}", arch.as_deref().unwrap_or_default())
    }
}

impl Code {
    pub fn arch(self) -> Arch {
        let (Self::Cubin(arch) | Self::Ptx(arch)) = self;
        arch
    }
}

impl Arch {
    /// Whether it is newer than the toolkit that `setup cuda` installs.
    pub(super) fn is_beyond_setup(self) -> bool {
        self > IN_CUDA_13[0] && !IN_CUDA_13.contains(&self)
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.to_lowercase();
        let digits = text.trim_start_matches("sm_").trim_start_matches("compute_");
        match digits.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => format!("{major}{minor}").parse().ok().map(Self),
            Some(_) => None,
            None => digits.parse().ok().filter(|&number| number >= 20).map(Self),
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.0 / 10, self.0 % 10)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a GPU of this arch, with this driver, under CUDA 13.2.
    fn judge<T>(value: &str, gpu: Option<(u32, (u32, u32))>, rule: impl Fn(&ArchSetting) -> T) -> T {
        let config = Config { file: "etc/CUDA.xml".into(), arch: Some(value.into()), ..Config::default() };
        let gpu =
            gpu.map(|(arch, driver)| GpuInfo { name: "card".into(), arch, multiprocessors: 1, memory: 1, driver });
        let supported = &[75, 80, 86, 90, 100].map(Arch);
        rule(&ArchSetting { config: &config, toolkit: (13, 2), supported, gpu: gpu.as_ref() })
    }

    const HOPPER: Option<(u32, (u32, u32))> = Some((90, (13, 2)));

    #[test]
    fn run_takes_the_nearest_listed_arch_that_works() {
        let run = |value, gpu| judge(value, gpu, |setting| setting.for_run()).unwrap();
        for value in ["9.0", "90", "sm_90", "SM_90", "3.0, 8.0 ,9.0,10.0,"] {
            assert_eq!(run(value, HOPPER), Some(Code::Cubin(Arch(90))));
        }
        assert_eq!(run("8.0", Some((86, (13, 0)))), Some(Code::Cubin(Arch(80))));
        assert_eq!(run("7.5,8.0", HOPPER), Some(Code::Ptx(Arch(80))));
        assert_eq!((run("Auto", HOPPER), run("9.0", None)), (None, None));
    }

    #[test]
    fn a_value_that_cannot_work_is_named_with_its_file_and_the_right_value() {
        let right = "the right value is 9.0 for this card, or auto";
        for (value, gpu, why, right) in [
            ("3.0", HOPPER, "CUDA 13.2 has dropped 3.0", right),
            (
                "2.0,3.0",
                None,
                "CUDA 13.2 has dropped 2.0 and 3.0",
                "the right value is auto, or your GPU's among 7.5, 8.0",
            ),
            ("9.5", HOPPER, "CUDA 13.2 does not know 9.5", right),
            ("10.0", HOPPER, "the GPU is older", right),
            ("hopper", HOPPER, "`hopper` is not written like 9.0, 90 or sm_90", right),
        ] {
            let expected = format!("etc/CUDA.xml: <arch> is {value}, but {why}; {right}");
            let messages = judge(value, gpu, |setting| [setting.for_run().err(), setting.for_build().err()]);
            assert!(messages.iter().all(|message| message.as_ref().unwrap().starts_with(&expected)), "{messages:?}");
        }
        assert!(
            judge("8.0", Some((90, (13, 0))), |setting| setting.for_run()).unwrap_err().contains("driver is too old")
        );
    }

    #[test]
    fn build_takes_every_listed_arch() {
        let build = |value, gpu| judge(value, gpu, |setting| setting.for_build());
        assert_eq!(build("10.0,sm_80,80", HOPPER), Ok(vec![Arch(80), Arch(100)]));
        assert_eq!(build("auto", HOPPER), Ok(vec![Arch(90)]));
        assert_eq!(build("auto", None), Ok([75, 80, 90, 100].map(Arch).into()));
        assert!(build("3.0,9.0", HOPPER).is_err());
    }
}
