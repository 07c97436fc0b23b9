use raddle_data::{Sizes, read_value};
use raddle_value::ScalarType::*;
use raddle_value::{ArrayType, Size, Tree};

use crate::{array, assert_refused, outcome, table};

#[test]
fn literals_take_the_declared_type() {
    let rows = table(&[("name", Str), ("price", F32)]);
    for (text, ty, printed) in [
        ("1_000", array(I64, 0), "1000"),
        ("0xff", array(U8, 0), "255"),
        ("59e3", array(I32, 0), "59000"),
        ("1.8446744073709551615e19", array(U64, 0), "18446744073709551615"),
        ("1998-09-02", array(I32, 0), "10471"),
        ("[a.csv]", array(Str, 0), "[a.csv]"),
        ("[True,0]", array(Bool, 1), "[true, false]"),
        ("[[1, nan], [-inf, 0.1],]", array(F32, 2), "[[1.0, nan], [-inf, 0.1]]"),
        ("[]", array(F32, 2), "[]"),
        ("(3,[1])", Tree::Tuple(vec![array(U8, 0), array(F64, 1)]), "(3, [1.0])"),
        ("[(price=2, name='b, c'), (a, 3)]", rows, "[(name = b, c, price = 2.0), (name = a, price = 3.0)]"),
    ] {
        assert_eq!(outcome(read_value("x", text, &ty, 1)), printed);
    }
}

#[test]
fn wrong_literals_name_their_cause() {
    for (text, ty, cause) in [
        ("300", array(U8, 0), "u8 cannot hold \"300\""),
        ("1.5", array(I64, 0), "i64 cannot hold"),
        ("1e39", array(F32, 0), "f32 cannot hold"),
        ("ten", array(F32, 0), "not a number"),
        ("03/04/2020", array(I32, 0), "order of day and month"),
        ("[[1],[2,3]]", array(I64, 2), "ragged"),
        ("[1,2]", array(I64, 2), "2 levels"),
        ("1,2", array(I64, 1), "needs brackets"),
        ("[1,", array(I64, 1), "at the end"),
        ("[(cost=1)]", table(&[("price", F32)]), "(price = ...)"),
        (&"[".repeat(100_000), array(I64, 1), "nest"),
    ] {
        assert_refused(read_value("x", text, &ty, 1), cause);
    }
}

#[test]
fn dictionaries_are_sorted() {
    let input = read_value("x", "[pear,apple,pear]", &array(Str, 1), 1).unwrap();
    let column = input.value.leaves()[0];
    assert!(column.dictionary().unwrap().iter().eq(["apple", "pear"]));
    assert_eq!(column.scalars().map(|code| code.word()).collect::<Vec<_>>(), [1, 0, 1]);
}

#[test]
fn sizes_must_agree() {
    let mut sizes = Sizes::default();
    let mut check = |name, text, size| {
        let ty = Tree::Leaf(ArrayType { element: I64, sizes: vec![size] });
        sizes.check(name, &ty, &read_value(name, text, &ty, 1).unwrap().value).map_err(|error| error.to_string())
    };
    assert_eq!(check("a", "[1,2]", Size::Named("n".into())), Ok(()));
    assert_eq!(
        check("b", "[1]", Size::Named("n".into())).unwrap_err(),
        "size `n` is 2 in `a`, of shape [2], but 1 in `b`, of shape [1]"
    );
    assert!(check("c", "[1]", Size::Fixed(3)).unwrap_err().contains("asks for 3"));
}
