//! The timer and the scheduler alone, with no store and no socket.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use retryd::{ExponentialTimer, Instant, SchedulerBench, Span};

fn timer(criterion: &mut Criterion) {
    let mut timer =
        ExponentialTimer::new(Instant::ZERO, Span::from_millis(1), Span::from_millis(10), Span::ZERO, Span::FOREVER);
    criterion.bench_function("timer/tick", |bencher| bencher.iter(|| timer.tick(black_box(timer.next_ready()))));
}

fn scheduler(criterion: &mut Criterion) {
    for waiting in [0, 1000, 1_000_000] {
        let mut bench = SchedulerBench::new(waiting);
        criterion.bench_function(&format!("scheduler/a job of two attempts, {waiting} waiting"), |bencher| {
            bencher.iter(|| bench.run_one_job())
        });
    }
}

criterion_group!(benches, timer, scheduler);
criterion_main!(benches);
