use super::*;
use crate::config::Retention;
use crate::store::backend::Select;
use crate::store::rows::Summary;

on_both! {
    a_retry_brings_back_the_dependents_of_a_job_that_needs_a_dependent_of_another,
    retention_looks_only_once_at_a_job_that_a_dependent_holds,
    a_round_of_retention_removes_a_bounded_number_of_bytes,
    a_job_after_many_others_comes_back_with_the_last_of_them,
}

const RETENTION: Retention = Retention { succeeded: Span::from_secs(10), failed: Some(Span::from_secs(100)) };

/// Gives the number of rounds.
fn prune(rig: &mut Rig) -> usize {
    let now = rig.wall();
    let is_last = |_: &_| match rig.ask(Query::Prune { retention: RETENTION, now }) {
        Answer::Pruned(next) => next.is_none_or(|next| next > now),
        _ => unreachable!(),
    };
    (1..100).find(is_last).unwrap()
}

fn retention_looks_only_once_at_a_job_that_a_dependent_holds(mut rig: Rig) {
    let mut children = Vec::new();
    for _ in 0..1200 {
        let parent = rig.submit(json!({}));
        children.push(rig.submit(json!({"after": [parent]})));
        rig.scheduler.cancel(parent, rig.now);
    }
    rig.pass(11);
    prune(&mut rig);
    assert_eq!(rig.count(&json!({})), 2400);
    let expired = Select::Expired { given_up: false, by: rig.wall(), holds_after: rig.wall(), limit: 10 };
    assert!(rig.db.reader().unwrap().all(expired, Summary::read).unwrap().is_empty());

    rig.commit_with([Op::Write(Write::Remove(children[..5].to_vec()))]);
    assert_eq!((prune(&mut rig), rig.count(&json!({}))), (1, 2390));
    rig.pass(100);
    prune(&mut rig);
    assert_eq!((rig.count(&json!({})), rig.db.gathered.tallies.given_up()), (0, 0));
    assert!(matches!(rig.read(Read::Failures), Answer::Failures(groups) if groups.is_empty()));
}

fn a_round_of_retention_removes_a_bounded_number_of_bytes(mut rig: Rig) {
    for _ in 0..8 {
        let id = rig.submit(json!({}));
        rig.lease(1);
        let result = crate::job::Json::of(&"x".repeat(900_000)).ok();
        rig.scheduler.report(id, Report { result, ..Report::new(Outcome::Ok) }, rig.now);
    }
    rig.pass(11);
    assert_eq!((prune(&mut rig), rig.count(&json!({}))), (3, 0));
}

fn a_job_after_many_others_comes_back_with_the_last_of_them(mut rig: Rig) {
    let parents: Vec<_> = (0..BULK_PAGE * 3).map(|_| rig.submit(json!({}))).collect();
    let join = rig.submit(json!({"after": parents}));
    let last = rig.submit(json!({"after": [join]}));
    for id in &parents {
        rig.scheduler.cancel(*id, rig.now);
    }
    rig.commit();
    for page in parents.chunks(BULK_PAGE) {
        let found = rig.select(Action::Retry, page);
        // Its edges are read whole only for the page that brings it back.
        let edges: usize = found.revivals.iter().map(|job| job.parents.len()).sum();
        let is_last = page.last() == parents.last();
        assert_eq!(edges, if is_last { parents.len() + 1 } else { 0 });
        assert_eq!(found.blocked.iter().any(|(id, _)| *id == join), !is_last);
        rig.retry(page);
        rig.commit();
    }
    assert!(rig.scheduler.state(last).is_some());
    assert_eq!(rig.count(&json!({"state": "waiting"})), parents.len() as u64 + 2);
}

fn a_retry_brings_back_the_dependents_of_a_job_that_needs_a_dependent_of_another(mut rig: Rig) {
    let mut chain = vec![rig.submit(json!({}))];
    for link in 0..3 {
        chain.push(rig.submit(json!({"after": [chain[link]]})));
    }
    for id in [chain[2], chain[0]] {
        _ = rig.scheduler.cancel(id, rig.now);
        rig.scheduler.advance(rig.now);
    }
    rig.commit();
    let found = rig.select(Action::Retry, &[chain[0], chain[2]]);
    assert_eq!(Vec::from_iter(found.revivals.iter().map(|job| job.id)), chain);
}
