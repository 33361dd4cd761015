//! Windows and programs on other machines.
