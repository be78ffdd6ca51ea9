#![cfg(test)]

mod admission;
mod dex;
mod fixture;
mod rendering;
