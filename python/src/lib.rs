//! The native part of Raddle's Python package.
