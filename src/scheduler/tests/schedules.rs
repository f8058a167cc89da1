use super::*;

fn every(keys: &str) -> Rig {
    Rig::new(&format!("[workers]\ncommands = 9\n[schedule.s]\ncommand = ['true']\ntimezone = 'UTC'\n{keys}"))
}

fn times(rig: &Rig) -> Vec<f64> {
    rig.starts.iter().map(|(_, secs)| *secs).collect()
}

#[test]
fn runs_do_not_pile_up_behind_a_slow_one() {
    for (overlap, starts, skips) in
        [("skip", vec![2.0, 8.0], 3), ("allow", vec![2.0, 4.0, 6.0, 8.0, 10.0], 0), ("queue", vec![2.0, 7.0], 0)]
    {
        let mut rig = every(&format!("every = 2\noverlap = '{overlap}'"));
        rig.wait(7.0);
        rig.end(1, "ok");
        rig.wait(11.0);
        assert_eq!(
            (times(&rig), rig.events.len(), rig.scheduler.status(rig.now).schedules[0].skipped),
            (starts, skips, skips as u64),
            "{overlap}"
        );
    }
}

#[test]
fn missed_runs_become_one_unless_the_schedule_says_otherwise() {
    for (keys, runs) in [("", 1), ("missed = 'skip'", 0), ("missed = 'all'\noverlap = 'queue'", 5)] {
        let mut rig = every(&format!("every = '1h'\n{keys}"));
        rig.now = at(5.5 * 3600.0);
        rig.run(6.0 * 3600.0, |_, _| Some("ok"));
        assert_eq!(times(&rig), [vec![5.5 * 3600.0; runs], vec![6.0 * 3600.0]].concat(), "{keys}");
    }
}

#[test]
fn a_fixed_time_runs_once_on_each_night_that_clocks_change() {
    for (from, hours) in [("2027-03-27T12:00:00Z", [13.0, 36.5]), ("2027-10-30T12:00:00Z", [12.5, 37.5])] {
        let mut rig =
            Rig::starting(from, "[schedule.s]\ncommand = ['true']\ncron = '30 2 * * *'\ntimezone = 'Europe/Berlin'");
        rig.run(48.0 * 3600.0, |_, _| Some("ok"));
        assert_eq!(times(&rig), hours.map(|hour| hour * 3600.0));
    }
}

#[test]
fn a_clock_step_makes_a_schedule_catch_up_once_at_most_and_never_stalls_it() {
    for (step, starts) in [(86_400, vec![60.0, 90.0, 120.0]), (-86_400, vec![60.0, 120.0])] {
        let mut rig = every("every = '1m'");
        rig.run(90.0, |_, _| Some("ok"));
        rig.step_clock(step);
        rig.run(150.0, |_, _| Some("ok"));
        assert_eq!(times(&rig), starts);
    }
    let mut rig = every("cron = '1 0 * * *'");
    rig.run(90.0, |_, _| Some("ok"));
    rig.step_clock(-60);
    rig.run(3600.0, |_, _| Some("ok"));
    assert_eq!(times(&rig), [60.0]);
}

#[test]
fn runs_are_skipped_at_the_limit_on_jobs() {
    let mut rig = every("every = 1\noverlap = 'allow'");
    rig.scheduler.most_jobs = 3;
    rig.wait(10.0);
    assert_eq!((rig.scheduler.unfinished(), rig.events.len()), (3, 7));
}
