//! Finding C functions, and calling them as the interpreter does.

use std::fs;
use std::process::Command;

use raddle_compiler::ir::Extern;
use raddle_compiler::{Diagnostic, Sources, Span};
use raddle_driver::externs::Externs;
use raddle_value::Scalar;
use raddle_value::ScalarType::{self, Bool, F32, F64, I32, I64, U8};

fn resolve(
    library: &str,
    symbol: &str,
    types: &[ScalarType],
    result: ScalarType,
    folder: &str,
) -> Result<Externs, Diagnostic> {
    let declared = Extern {
        library: library.into(),
        symbol: symbol.into(),
        parameters: types.into(),
        result,
        span: Span::default(),
    };
    Externs::resolve(&[declared], &Sources::default(), &[folder.into()])
}

#[test]
fn arguments_reach_a_function_in_registers_and_on_the_stack() {
    let folder = tempfile::tempdir().unwrap();
    let cycle =
        [(F32, "float"), (I32, "int"), (F64, "double"), (U8, "unsigned char"), (F32, "float"), (I64, "long long")];
    let signatures = [cycle.repeat(4)[..22].to_vec(), vec![cycle[1]; 22], vec![cycle[2]; 22], Vec::new()];
    let mut text = "extern \"C\" bool is_negative(int x) { return x < 0; }\n".to_owned();
    for (number, signature) in signatures.iter().enumerate() {
        let parameters: Vec<_> = signature.iter().enumerate().map(|(at, (_, name))| format!("{name} x{at}")).collect();
        let terms: String = (0..signature.len()).map(|at| format!(" + {at} * x{at}")).collect();
        text += &format!("extern \"C\" float weigh{number}({}) {{ return 0.5{terms}; }}\n", parameters.join(", "));
    }
    fs::write(folder.path().join("own.cpp"), text).unwrap();
    let compiled =
        Command::new("c++").current_dir(&folder).args(["-shared", "-fPIC", "own.cpp", "-o", "own.so"]).status();
    assert!(compiled.unwrap().success());

    let folder = folder.path().to_str().unwrap();
    for (number, signature) in signatures.iter().enumerate() {
        let types: Vec<_> = signature.iter().map(|(ty, _)| *ty).collect();
        let arguments: Vec<_> = types.iter().zip(-9..).map(|(&ty, value)| Scalar::from_integer(ty, value)).collect();
        let expected =
            0.5 + arguments.iter().zip(0..).map(|(argument, at)| argument.float() * f64::from(at)).sum::<f64>();
        let externs = resolve("own.so", &format!("weigh{number}"), &types, F32, folder).unwrap();
        assert_eq!(externs.call(0, &arguments), Scalar::from_float(F32, expected));
    }
    let externs = resolve("own.so", "is_negative", &[I32], Bool, folder).unwrap();
    assert_eq!(externs.call(0, &[Scalar::from_integer(I32, -1)]), true.into());
}

#[test]
fn what_is_missing_is_named() {
    let message = |library, symbol, count| resolve(library, symbol, &vec![F64; count], F64, "").err().unwrap().message;
    assert!(message("libabsent.so", "f", 1).starts_with("cannot load the library of `f`: libabsent.so: "));
    assert_eq!(message("libm.so.6", "tgama", 1), "libm.so.6 has no function named `tgama`");
    assert_eq!(message("libm.so.6", "tgamma", 23), "an extern function can have at most 22 parameters");
}
