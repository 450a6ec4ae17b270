#[path = "../drivers/rust.rs"]
mod driver;

fn main() {
    driver::serve(&std::env::var("DATABASE").unwrap(), None);
}
