// Keeps a vector, boxes and strings, each made through Rust's allocation library.
// build: /usr/bin/rustc -O -g {src} -o {out}
#[inline(never)]
fn site_vector(length: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.resize(length, 1);
    bytes
}

#[inline(never)]
fn site_boxed(fill: u64) -> Box<[u64; 5]> {
    Box::new([fill; 5])
}

#[inline(never)]
fn site_text(word: &str) -> String {
    word.to_string()
}

fn main() {
    let one = std::env::args().count();
    let vector = site_vector(5000 * one);
    let boxes: Vec<_> = (0..30).map(|i| site_boxed((i * one) as u64)).collect();
    let texts: Vec<_> = (0..20).map(|_| site_text(&"seven letters"[..7 * one])).collect();
    println!("{:p} {:?} {:?}", vector.as_ptr(), boxes, texts);
    std::process::exit(0);
}
