// Leaks through a global allocator of its own, which counts and then asks the system's.
// build: /usr/bin/rustc -O -g --crate-name shop {src} -o {out}
// build: /usr/bin/rustc -g --crate-name shop {src} -o {out}_unoptimised
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

struct Counting(AtomicUsize);

impl Counting {
    #[inline(never)]
    unsafe fn count_and_ask(&self, layout: Layout) -> *mut u8 {
        let block = System.alloc(layout);
        self.0.fetch_add(layout.size(), Ordering::Relaxed);
        block
    }
}

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.count_and_ask(layout)
    }
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        System.dealloc(block, layout)
    }
}

#[global_allocator]
static GLOBAL: Counting = Counting(AtomicUsize::new(0));

#[inline(never)]
fn remember_order(orders: &mut Vec<Vec<u8>>) {
    orders.push(vec![1; 30000]); // The leak.
}

fn main() {
    let mut orders = Vec::new();
    for _ in 0..100 {
        remember_order(&mut orders);
    }
    std::process::exit((orders[std::env::args().count()][0] - 1).into());
}
