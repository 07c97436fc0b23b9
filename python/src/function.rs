//! An entry point: binds a call's arguments, and finds or compiles the code that serves them.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::process;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use raddle_data::Sizes;
use raddle_driver::{Options, Parameter, Prepared, Request, Signature, Target};
use raddle_host::CallerState;
use raddle_value::{Array, Value};

use crate::arguments::Reader;
use crate::errors::{ArgumentError, data_error, raise, warn};
use crate::results::Writer;
use crate::{Source, call, compiling};

/// How many compiled forms of one entry point stay loaded. One on a GPU or a JVM keeps its last call's memory.
const MOST_LOADED: usize = 128;
const MOST_ELSEWHERE: usize = 8;

#[pyclass(frozen, subclass, module = "raddle._native")]
pub struct Function {
    source: Arc<raddle_driver::Source>,
    signature: Signature,
    options: Options,
    /// The parameters' names, with `_` after one that Python keeps for itself.
    keywords: Vec<Py<PyString>>,
    /// Those that no call is using, the latest last. It is locked only under the GIL, so a fork never finds it locked.
    idle: Mutex<Vec<Loaded>>,
}

struct Loaded {
    prepared: ManuallyDrop<Box<Prepared>>,
    /// For each parameter, what decided the code.
    roles: Vec<Role>,
    has_gpu_inputs: bool,
    process: u32,
    classes: Vec<Py<PyAny>>,
}

/// A parameter's name, type and default.
type Described<'a> = (&'a Py<PyString>, String, Option<&'a str>);

enum Role {
    Default,
    Input,
    Static(Value),
}

#[pymethods]
impl Function {
    #[new]
    fn new(py: Python, source: &Source, name: &str) -> PyResult<Self> {
        let signature = compiling(|| source.parsed.entry(Some(name))).map_err(raise)?;
        let spell = py.import("raddle._names")?.getattr("identifiers")?;
        let names: Vec<_> = signature.parameters.iter().map(|parameter| &parameter.name).collect();
        let (keywords, options) = (spell.call1((names,))?.extract()?, source.options.clone());
        Ok(Self { source: Arc::clone(&source.parsed), signature, options, keywords, idle: Mutex::default() })
    }

    /// The comment and the parameters.
    fn _describe(&self) -> (&str, Vec<Described<'_>>) {
        let parameters = self.signature.parameters.iter().zip(&self.keywords);
        let described =
            parameters.map(|(parameter, name)| (name, parameter.declared_type(), parameter.default.as_deref()));
        (self.signature.doc.trim(), described.collect())
    }

    fn _unload(&self) {
        // Dropping them may run Python, which must not find the lock held.
        let idle = std::mem::take(&mut *self.idle());
        drop(idle);
    }

    #[pyo3(signature = (*positional, **named))]
    fn __call__<'py>(
        &self,
        positional: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, _state, process) = (positional.py(), CallerState::set_aside(), process::id());
        let mut reader = Reader::new(self.options.threads);
        let given = self.signature.parameters.iter().zip(self.match_up(positional, named)?);
        let arguments = given.map(|(parameter, object)| {
            object.map(|object| reader.value(&object, &parameter.ty, &parameter.name)).transpose()
        });
        let (arguments, has_gpu_inputs) = (arguments.collect::<PyResult<Vec<_>>>()?, !reader.on_gpu.is_empty());
        call::wait_for(py, &reader.streams()?)?;
        let mut leaves = Vec::new();
        for (parameter, value) in self.signature.parameters.iter().zip(&arguments) {
            value
                .iter()
                .filter(|_| !parameter.is_static)
                .for_each(|value| _ = value.map(&mut |leaf| leaves.push(leaf)));
        }

        let idle = self.take_idle(|loaded| {
            let mut roles = loaded.roles.iter().zip(&arguments);
            loaded.has_gpu_inputs == has_gpu_inputs
                && loaded.is_usable_in(process)
                && roles.all(|(role, value)| role.admits(value.as_ref()))
                && loaded.prepared.serves(&leaves)
        });
        let mut loaded = idle.map_or_else(|| self.load(py, &arguments, has_gpu_inputs), Ok)?;
        let (value, is_reusable) = call::run(py, &mut loaded.prepared, &leaves, process);
        let result = value.and_then(|value| Writer::new(py, &mut loaded.classes, reader.on_gpu.first()).result(value));
        if is_reusable {
            self.keep(loaded);
        }
        result
    }
}

impl Function {
    /// An object for each parameter. There is none where the default is to be taken, as `None` asks too.
    fn match_up<'py>(
        &self,
        positional: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Option<Bound<'py, PyAny>>>> {
        let wrong = |why: String| ArgumentError::new_err(format!("{}() {why}", self.signature.name));
        let (py, count) = (positional.py(), self.keywords.len());
        if positional.len() > count {
            return Err(wrong(format!("takes at most {count} arguments, but got {}", positional.len())));
        }
        let mut objects: Vec<_> = positional.iter().map(Some).collect();
        objects.resize(count, None);
        for (key, object) in named.into_iter().flatten() {
            let text = key.cast::<PyString>()?.to_str()?;
            let position = self.keywords.iter().position(|keyword| keyword.bind(py) == text);
            let position = position.ok_or_else(|| wrong(format!("has no parameter named `{key}`")))?;
            if objects[position].replace(object).is_some() {
                return Err(wrong(format!("got two values for `{key}`")));
            }
        }
        for ((object, parameter), keyword) in objects.iter_mut().zip(&self.signature.parameters).zip(&self.keywords) {
            object.take_if(|object| object.is_none());
            if object.is_none() && parameter.default.is_none() {
                return Err(wrong(format!("got no value for `{keyword}`")));
            }
        }
        Ok(objects)
    }

    fn load(&self, py: Python, arguments: &[Option<Value>], has_gpu_inputs: bool) -> PyResult<Loaded> {
        let (mut sizes, mut roles) = (Sizes::default(), Vec::new());
        for (parameter, value) in self.signature.parameters.iter().zip(arguments) {
            value
                .iter()
                .try_for_each(|value| sizes.check(&parameter.name, &parameter.ty, value))
                .map_err(data_error)?;
            roles.push(Role::new(parameter, value.as_ref())?);
        }
        let options = match (has_gpu_inputs, self.options.target) {
            (false, _) => self.options.clone(),
            (true, Target::Auto | Target::Cuda) => {
                Options { target: Target::Cuda, no_fallback: true, ..self.options.clone() }
            }
            (true, other) => {
                return Err(ArgumentError::new_err(format!("the target is {other}, but an argument is on the GPU")));
            }
        };
        let (prepared, notes) = py.detach(|| {
            let heard = RefCell::new(Vec::new());
            let (source, entry, notes) =
                (&*self.source, &self.signature, &|note: &str| heard.borrow_mut().push(note.to_owned()));
            let prepared =
                compiling(|| Request { source, entry, arguments, sizes: &[], options: &options, notes }.prepare());
            (prepared, heard.take())
        });
        // Ctrl-C ends the C++ compiler too, whose failure is then beside the point.
        py.check_signals()?;
        notes.iter().try_for_each(|note| warn(py, note))?;
        let prepared = ManuallyDrop::new(Box::new(prepared.map_err(raise)?));
        Ok(Loaded { prepared, roles, has_gpu_inputs, process: process::id(), classes: Vec::new() })
    }

    fn take_idle(&self, serves: impl Fn(&Loaded) -> bool) -> Option<Loaded> {
        let mut idle = self.idle();
        idle.iter().rposition(serves).map(|position| idle.remove(position))
    }

    fn keep(&self, loaded: Loaded) {
        let mut idle = self.idle();
        let target = loaded.prepared.target;
        idle.push(loaded);
        let most = if target == Target::Cpp { MOST_LOADED } else { MOST_ELSEWHERE };
        let alike = || idle.iter().enumerate().filter(|(_, other)| other.prepared.target == target);
        let oldest = alike().nth_back(most).map(|(position, _)| position).map(|position| idle.remove(position));
        drop((idle, oldest));
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Loaded>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Loaded {
    /// A forked child has no share in its parent's GPU or JVM.
    fn is_usable_in(&self, process: u32) -> bool {
        self.process == process || matches!(self.prepared.target, Target::Cpp | Target::Interp)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if self.is_usable_in(process::id()) {
            let _state = CallerState::set_aside();
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.prepared) };
        }
    }
}

impl Role {
    fn new(parameter: &Parameter, value: Option<&Value>) -> PyResult<Self> {
        let Some(value) = value.filter(|_| parameter.is_static) else {
            return Ok(if value.is_some() { Self::Input } else { Self::Default });
        };
        if value.leaves().iter().any(|leaf| leaf.gpu_address().is_some()) {
            return Err(ArgumentError::new_err(format!("`{}` is static, so it must be on the host", parameter.name)));
        }
        // The caller may change its array before the next call.
        Ok(Self::Static(value.map(&mut Array::copied)))
    }

    fn admits(&self, value: Option<&Value>) -> bool {
        let same = |(old, new): (&Array, &Array)| {
            new.gpu_address().is_none()
                && (old.shape(), old.bytes(), old.dictionary()) == (new.shape(), new.bytes(), new.dictionary())
        };
        match (self, value) {
            (Self::Static(old), Some(new)) => old.leaves().into_iter().zip(new.leaves()).all(same),
            (role, value) => matches!((role, value), (Self::Default, None) | (Self::Input, Some(_))),
        }
    }
}
