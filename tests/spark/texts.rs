//! Text files that executors must read as every target does, or else refuse.

const TABLE: &str = "type Row = (name: str, day: i32, x: f64)\npub fn main(data: Row[n]) = data";
const MATRIX: &str = "pub fn main(data: f64[n, d]) = data";

/// A name, a program and its file.
pub const SOUND: &[(&str, &str, &str)] = &[
    ("header", TABLE, "X,unused,Name,day\r\n1.5,q,\"a, \"\"b\"\"\",2020-01-31\r\n-nan,,\" c \",7\r\nNA,z,,1e2\r\n"),
    ("no_header", TABLE, "a|1|2|\nb|3|-inf|\n"),
    ("titles", TABLE, "Sales by day\n\nname;day;x\na;02.09.1998;1,5\nb;2 Sep 1998;-2,25\nc;\"Sep 2, 1998\";3\n"),
    ("names_in_a_comment", TABLE, "# made by savetxt\n# x day name\n1 2 3\n4 5 6\n"),
    ("quotes_among_blanks", TABLE, "name  day\tx\n\"a b\"  1 2\n  \"c\" 3\t4 \n"),
    ("day_first", TABLE, "name,day,x\na,03/04/2020,1\nb,13/04/2020,2\nc,1998/09/02,3\nd,2020-01-02 00:00:00,4\n"),
    ("marks", TABLE, "name,day,x\n#ff0000,1,2\n# no,3,4\n  # indented\n#short\nb,5,#N/A\n"),
    ("bare_separators", MATRIX, "1,2\n,\n\n3,4\n,,\n#5,6\n#N/A,7\n"),
    ("pandas_index", MATRIX, ",0,1\n0,1.5,2.5\n1,3.5,4.5\n"),
    ("byte_order_mark", MATRIX, "\u{feff}a\tb\n1e3\t.5\n+2.\tInfinity"),
];

/// Each has a fault, which must be found on the same line.
pub const FAULTY: &[(&str, &str, &str)] = &[
    ("ragged", MATRIX, "a,b\n1,2\n3,4\n5,6\n7,8\n9,10\n11,12\n13,14\n15,16\n17,18\n19,20\n21\n"),
    ("suffix", MATRIX, "1,2\n3,4f\n"),
    ("fraction", TABLE, "name,day,x\na,1,2\nb,1.5,2\n"),
    ("unknown_order", TABLE, "name,day,x\na,03/04/2020,2\n"),
    ("huge_exponent", TABLE, "name,day,x\na,1,2\nb,1e2147483647,2\n"),
];

/// Sound files that executors refuse, each with a part of the message.
pub const REFUSED: &[(&str, &str, &str, &str)] = &[
    ("two_lines", TABLE, "name,day,x\n\"a\nb\",1,2\n", "line 2: a quote is not closed"),
    ("stray_quote", TABLE, "name,day,x\n\"a\"b\"c\",1,2\n", "line 2: a quote inside quoted text"),
];
