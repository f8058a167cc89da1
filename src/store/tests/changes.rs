use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::job::{KeyHash, State, StoredOutput, Whole};
use crate::store::backend::{Edit, values};
use crate::store::timers::PAGE;

on_both! {
    changes_come_to_the_same_however_many_share_a_commit,
    a_start_gets_its_operation_from_memory_or_from_the_store,
    a_small_commit_takes_in_what_comes_while_it_writes_its_rows,
    a_removal_spares_the_jobs_between_its_ids,
    a_load_of_several_pages_has_every_job_and_sets_the_damaged_aside,
    a_token_that_is_used_again_keeps_one_row,
}

/// All that can be read of the store. Which outputs give way at the limit depends on the size of the commits.
fn contents(rig: &mut Rig) -> Vec<String> {
    let Answer::Page(page) = rig.read(Read::Page(Box::new(rig.scan(&json!({}), 1000)))) else { unreachable!() };
    let Answer::Failures(groups) = rig.read(Read::Failures) else { unreachable!() };
    let mut all: Vec<_> = page.jobs.iter().map(|job| json!(job).to_string()).collect();
    all.extend(groups.iter().map(|group| format!("{:?}", (&group.queue, group.cause, &group.outcome, group.count))));
    all.sort();
    all.push(format!("{:?}", rig.db.counts().unwrap()));
    all.push(load(&mut rig.db, Rig::load_request(&rig.config, rig.now)).unwrap().scheduler.snapshot());
    all
}

/// Does the same at each call, but commits only after every so many steps.
fn play(rig: &mut Rig, steps_in_a_commit: u32) {
    rig.config.bounds.total_output = u64::MAX;
    rig.db.configure(&rig.config).unwrap();
    let mut rng = StdRng::seed_from_u64(7);
    for step in 0..600 {
        let recent = JobId(rig.scheduler.last_id().0.saturating_sub(rng.random_range(0..6)));
        let is_unfinished = rig.scheduler.state(recent).is_some();
        match rng.random_range(0..12) {
            0 | 1 => _ = rig.submit(json!({"retry": {"max_attempts": 2, "sleep": 0}, "name": "a\0b"})),
            2 => _ = rig.submit(json!({"retry": {"max_attempts": 1}, "on_failure": "alert"})),
            3 if is_unfinished => _ = rig.submit(json!({if rng.random() { "after" } else { "after_any" }: [recent]})),
            4 => _ = rig.submit(json!({"unique": format!("k{}", step % 3), "unique_for": 5})),
            5 | 6 => _ = rig.lease(2),
            7 | 8 => {
                for (id, _) in rig.scheduler.grants().into_iter().take(3) {
                    let mut report = Report::new(if rng.random() { Outcome::Ok } else { Outcome::Exit(1) });
                    let stdout = Whole { head: "head".into(), cut: 3, tail: "tail".into() };
                    report.output = StoredOutput::Streams(Box::new([Some(stdout), None, None]));
                    rig.scheduler.report(id, report, rig.now);
                }
            }
            9 => _ = rig.scheduler.cancel(recent, rig.now),
            10 => rig.scheduler.heartbeat(recent, None, rig.now),
            _ => rig.pass(1),
        }
        if step % 50 == 49 {
            rig.commit();
            rig.retry(&(recent.0.saturating_sub(8)..=recent.0).map(JobId).collect::<Vec<_>>());
        }
        if step % steps_in_a_commit == 0 {
            rig.commit();
        }
    }
    rig.commit();
}

fn changes_come_to_the_same_however_many_share_a_commit(mut rig: Rig) {
    let mut reference = Rig::on_sqlite();
    play(&mut reference, 1);
    play(&mut rig, 40);
    let (found, expected) = (contents(&mut rig), contents(&mut reference));
    assert!(expected.iter().any(|job| job.contains("exit:1 headtail")), "no hook has had output");
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found, expected);
    }
}

fn a_start_gets_its_operation_from_memory_or_from_the_store(mut rig: Rig) {
    let id = rig.submit(json!({"name": "mine"}));
    for _ in 0..2 {
        let Answer::Operation(Some(operation)) = rig.ask(Query::Operation(id)) else { unreachable!() };
        assert_eq!(operation.spec.name.as_deref(), Some("mine"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn many_jobs_cost_postgres_as_many_round_trips_as_few() {
    let mut rig = Rig::on_postgres();
    let mut round_trips = |jobs: u32| {
        let mut counts = Vec::new();
        let mut note = |what| counts.push((what, postgres::ROUND_TRIPS.take()));
        let root = rig.submit(json!({"retry": {"max_attempts": 1}}));
        let mut ids = vec![root];
        for _ in 1..jobs {
            ids.push(rig.submit(json!({"after": [ids.last()], "on_failure": "alert"})));
        }
        note("before");
        rig.commit();
        note("submit");
        rig.read(Read::Page(Box::new(rig.scan(&json!({}), 1000))));
        note("list");
        for _ in 0..2 {
            rig.ask(Query::Tasks { ids: ids.clone(), bytes: 1 << 20 });
        }
        note("two leases");
        rig.work(1, &Outcome::Exit(1));
        rig.commit();
        note("fail, with hooks");
        rig.retry(&[root]);
        rig.commit();
        note("retry");
        for id in (root.0..=rig.scheduler.last_id().0).rev() {
            rig.scheduler.cancel(JobId(id), rig.now);
        }
        rig.commit();
        note("cancel");
        let page = rig.select(Action::Remove, &ids);
        rig.commit_with([Op::Write(Write::Remove(page.ids))]);
        note("remove");
        let retention = crate::config::Retention { succeeded: Span::ZERO, failed: None };
        rig.ask(Query::Prune { retention, now: rig.wall() });
        note("retention");
        assert_eq!(rig.count(&json!({})), 0);
        counts.split_off(1)
    };
    // The first time also prepares the statements.
    round_trips(5);
    let few = round_trips(5);
    assert_eq!(few, round_trips(250));
    assert_eq!(few[0], ("submit", 1));
    println!("{few:?}");
}

fn a_small_commit_takes_in_what_comes_while_it_writes_its_rows(mut rig: Rig) {
    for (jobs, last_committed) in [(3, Seq(2)), (3000, Seq(1))] {
        let [first, late] = [(1, jobs), (2, 1)].map(|(seq, jobs)| {
            for _ in 0..jobs {
                rig.submit(json!({}));
            }
            let ops = rig.scheduler.take_changes().into_iter().map(|change| Op::Write(Write::Change(change)));
            Batch { seq: Seq(seq), epoch: 0, ops: ops.collect() }
        });
        let mut arrivals = [None, Some(late)].into_iter();
        let event = commit(&mut rig.db, first, std::iter::from_fn(|| arrivals.next().flatten())).unwrap();
        assert!(matches!(event, StoreEvent::Committed { seq, .. } if seq == last_committed), "{jobs} jobs");
    }
    assert_eq!(rig.count(&json!({})), 3 + 1 + 3000);
}

fn a_removal_spares_the_jobs_between_its_ids(mut rig: Rig) {
    for _ in 0..9 {
        rig.submit(json!({}));
    }
    rig.work(9, &Outcome::Ok);
    rig.commit_with([Op::Write(Write::Remove([8, 2, 1, 6, 3, 2, 5].map(JobId).into()))]);
    let Answer::Page(page) = rig.read(Read::Page(Box::new(rig.scan(&json!({}), 1000)))) else { unreachable!() };
    let left: Vec<_> = page.jobs.iter().map(|job| (job.id.0, job.state, job.attempts.len())).collect();
    assert_eq!(left, [4, 7, 9].map(|id| (id, State::Succeeded, 1)));
}

fn a_load_of_several_pages_has_every_job_and_sets_the_damaged_aside(mut rig: Rig) {
    let ids: Vec<_> = (0..2 * PAGE + 5).map(|_| rig.submit(json!({}))).collect();
    rig.commit();
    let damaged = [ids[PAGE - 1], ids[PAGE + 1]];
    for id in damaged {
        rig.db.gathered.changes.edits.push(Edit::RedefineTimer, values![id, "{", 0, None::<String>]);
    }
    rig.commit();
    let loaded = load(&mut rig.db, Rig::load_request(&rig.config, rig.now)).unwrap().scheduler;
    let missing: Vec<_> = ids.into_iter().filter(|id| loaded.state(*id) != Some(State::Waiting)).collect();
    assert_eq!(missing, damaged);
}

fn a_token_that_is_used_again_keeps_one_row(mut rig: Rig) {
    let now = rig.now;
    for sequence in 1..=100 {
        rig.commit_with(["a", "b"].map(|name| {
            let key = KeyHash::of(&[name.as_bytes()]);
            let token = Token { key, sequence, jobs: key, ids: Vec::new(), first_new: None };
            Op::Write(Write::Token { token, until: now + Span::from_secs(600), now })
        }));
    }
    let stored = load(&mut rig.db, Rig::load_request(&rig.config, now)).unwrap().tokens;
    assert_eq!(Vec::from_iter(stored.iter().map(|(_, token)| token.sequence)), [100, 100]);
}
