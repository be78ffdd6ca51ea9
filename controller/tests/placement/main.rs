// Tells clippy that the functions which tests call are test code too.
#![cfg(test)]

mod admission;
mod fixture;
mod rendering;
