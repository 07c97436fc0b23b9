//! The text forms of values. The expected texts are Python's and NumPy's.

use raddle_value::{Array, Scalar, ScalarType, Tree, Value, json_form, print_form, summary_form};

fn floats(element: ScalarType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Value {
    let scalars = values.into_iter().map(|value| Scalar::from_float(element, value));
    Tree::Leaf(Array::from_scalars(element, shape.to_vec(), scalars))
}

fn table() -> Value {
    let names = Array::new(ScalarType::Str, vec![2], vec![1, 0]).with_dictionary(["a\"b", "cd"].into_iter().collect());
    let row = vec![("name".into(), Tree::Leaf(names)), ("price".into(), floats(ScalarType::F32, &[2], [0.1, 20.25]))];
    Tree::Table { rank: 1, row: Box::new(Tree::Record(row)) }
}

#[test]
fn floats_print_as_python_spells_them() {
    let values = [2.0, -0.0, 1e-4, 9.5e-5, 9999999999999998.0, 1e16, 1.5e300, f64::NAN, f64::NEG_INFINITY];
    assert_eq!(
        print_form(&floats(ScalarType::F64, &[9], values)),
        "[2.0, -0.0, 0.0001, 9.5e-05, 9999999999999998.0, 1e+16, 1.5e+300, nan, -inf]"
    );
    let halfway = 930737964582105.0 + 0.25;
    assert_eq!(print_form(&floats(ScalarType::F64, &[], [halfway])), "930737964582105.2");
    let values = [0.1, -8.742278e-8, 1e-4, 1e16];
    assert_eq!(print_form(&floats(ScalarType::F32, &[2, 2], values)), "[[0.1, -8.742278e-08], [0.0001, 1e+16]]");
}

#[test]
fn a_table_prints_by_row() {
    assert_eq!(print_form(&table()), "[(name = cd, price = 0.1), (name = a\"b, price = 20.25)]");
    assert_eq!(summary_form(&table()), "name  price\n  cd   0.1\n a\"b  20.25");
}

#[test]
fn json_holds_exact_values() {
    let value = Tree::Tuple(vec![table(), floats(ScalarType::F64, &[2], [f64::NAN, f64::NEG_INFINITY])]);
    assert_eq!(
        json_form(&value).to_string(),
        r#"[[{"name": "cd", "price": 0.10000000149011612}, {"name": "a\"b", "price": 20.25}], [NaN, -Infinity]]"#
    );
    assert_eq!(json_form(&floats(ScalarType::I32, &[2, 0], [])).to_string(), "[[], []]");
}

#[test]
fn summaries_are_aligned_and_shortened() {
    let summary = |element, shape: &[usize], values: &[f64]| summary_form(&floats(element, shape, values.to_vec()));
    assert_eq!(summary(ScalarType::F32, &[2, 2], &[1.0, -2.5, 30.25, 0.1]), "[[ 1.   -2.5 ]\n [30.25  0.1 ]]");
    assert_eq!(summary(ScalarType::F64, &[3], &[1e-5, 2.5, f64::NAN]), "[1.0e-05 2.5e+00     nan]");
    assert_eq!(summary(ScalarType::U8, &[2, 1, 2], &[1.0, 2.0, 3.0, 4.0]), "[[[1 2]]\n\n [[3 4]]]");
    let counted: Vec<f64> = (0..2000).map(f64::from).collect();
    assert_eq!(summary(ScalarType::I64, &[2000], &counted), "[   0    1    2 ... 1997 1998 1999]");
    assert_eq!(
        summary(ScalarType::I64, &[1000, 2], &counted),
        "[[   0    1]\n [   2    3]\n [   4    5]\n ...\n [1994 1995]\n [1996 1997]\n [1998 1999]]"
    );
}
