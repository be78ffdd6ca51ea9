#![cfg(test)]

mod admission;
mod dex;
mod rendering;
mod scene;
