use super::*;
use crate::engine::FromCluster;

#[test]
fn a_request_takes_effect_once_until_its_node_has_settled_it() {
    let mut rig = Rig::new();
    let submit = json!({"request": "submit", "job": {"task": 1}});
    let [first, second] = [1, 2].map(|from| rig.send_numbered(from, &submit, Some(7)));
    rig.give(Input::Cluster(FromCluster::Settled(NodeId(1), [].into())));
    let third = rig.send_numbered(3, &submit, Some(7));
    rig.commit_all();
    assert_eq!([first, second, third].map(|slot| rig.replies[&slot]["id"].clone()), [1, 1, 2]);
}

#[test]
fn a_request_that_comes_again_while_it_is_worked_on_gets_that_reply() {
    let mut rig = Rig::new();
    rig.submit_tasks(600, &json!(1));
    let cancel = json!({"request": "cancel", "filter": {"queue": "default"}});
    let first = rig.send_numbered(2, &cancel, Some(7));
    rig.commit();
    rig.tell(2, FromClient::Replaced);
    let again = rig.send_numbered(3, &cancel, Some(7));
    rig.commit_all();
    assert_eq!((rig.replies.get(&first), &rig.replies[&again]["count"]), (None, &json!(600)));
}
