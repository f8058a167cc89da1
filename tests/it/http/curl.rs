//! Lines that are copied from an API's curl examples.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc::{Receiver, channel};

use regex::Regex;

use crate::support::{PATIENCE, Ran, Reply, Site, Web};

/// `$U` is the server's URL, and `$H` its address.
const LINES: [&str; 36] = [
    r#"$U/v1/charges -u sk_test_4eC39: -d amount=2000 -d currency=usd -d "metadata[order_id]"=6735"#,
    r#"-G $U/v1/customers -u sk_test_4eC39: -d limit=3 -d "expand[]"=data.source"#,
    r#"-X DELETE $U/v1/customers/cus_1 -u "sk_test_4eC39:""#,
    r#"-X POST "$U/Accounts/AC1/Messages.json" --data-urlencode "Body=Hi there, Zoë & co!" --data-urlencode "To=+1555" -u AC1:tok"#,
    r#"-X POST -H "Accept: application/vnd.api+json" -H "Authorization: Bearer ghp_1" $U/repos/o/r/issues -d '{"title":"A bug"}'"#,
    r#"-X PUT -H "Content-Length: 0" -H "Authorization: token t" $U/user/starred/o/r"#,
    r#"-X POST -H "Content-Type: application/octet-stream" "$U/assets?name=a.zip" --data-binary "@blob.bin""#,
    r#"$U/v1/chat -H "Content-Type: application/json" -H "Authorization: Bearer sk-1" -d '{
         "model": "m", "messages": [{"role": "user", "content": "Hello!"}]
       }'"#,
    r#"$U/v1/audio -H "Content-Type: multipart/form-data" -F file="@blob.bin" -F model="listen-1""#,
    r#"-s --user 'api:key-1' $U/v3/messages -F from='Ann <ann@example.com>' -F to=a@example.com -F attachment=@note.txt"#,
    r#"-X POST -H 'Content-type: application/json' --data '{"text":"Hello, World!"}' $U/services/T0/B0/X"#,
    r#"--request POST --url $U/v3/mail/send --header 'authorization: Bearer SG.1' --header 'content-type: application/json' --data @order.json"#,
    r#"-fsS -m 10 $U/ping/5f1c"#,
    r#"-fsS --max-time 2.5 --data-raw "@channel backup done" $U/ping/5f1c/log"#,
    r#"-XPOST "$U/_bulk?pretty" -H'Content-Type: application/x-ndjson' --data-binary @order.json"#,
    r#"-X GET "$U/logs/_search" -H 'Content-Type: application/json' -d'{"query":{"match_all":{}}}'"#,
    r#"--json '{"name": "Zoë"}' $U/users"#,
    r#"$U/users --json @order.json -H 'Accept: text/plain' -X PATCH"#,
    r#"--json '{"a":' --json ' "b"}' $U/pieces"#,
    r#"--get "$U/query?db=shop" --data-urlencode 'q=SELECT "value" FROM cpu WHERE a=1'"#,
    r#"$U/oauth/token -d grant_type=client_credentials --data-urlencode scope@note.txt -d @form --data-urlencode =a=b"#,
    r#"-d "Backup done 😀" -H "Title: Nightly" -H "Tags: ok,disk" $U/alerts"#,
    r#"-A "shop/1.2 (ops@example.com)" "$U/search?q=a%20b&format=json""#,
    r#"--user-agent '' -H 'Accept:' $U/bare"#,
    r#"-H 'Expect:' -H 'X-Empty;' -d @form $U/form"#,
    r#"-H 'Cookie: a=1' -H 'cookie: b=2' -H 'X-Tag: x' -H 'X-Tag: y' $U/cart"#,
    r#"-H 'Content-Type:' -d '{"raw":1}' $U/unlabelled"#,
    r#"--form 'file=@"note.txt";filename="a b.md";type=text/markdown' --form 'title="one; two"' $U/upload"#,
    r#"-F 'meta={"a":1};type=application/json;charset=utf-8' -F 'text=<note.txt' --form-string 'to=@ann;x' $U/upload"#,
    r#"-X POST http://bot:p%40ss@$H/job/build"#,
    r#"-H @headers -H 'Host: shop.example' $U/virtual"#,
    r#"--silent --show-error --fail --request PURGE $U/cache/a.css"#,
    r#"-d '' $U/empty"#,
    r#"--data-binary @- $U/metrics/job/backup < note.txt"#,
    r#"-sSX PUT -uann:pw -dvalue=1 $U/kv/a"#,
    r#"-H 'X-Shop: 1' -- $U/after-dashes"#,
];

/// A request with each of its header lines, and their names in lower case.
#[derive(Debug, PartialEq)]
struct Sent {
    line: String,
    headers: Vec<String>,
    body: String,
}

fn read_request(from: &mut impl BufRead) -> Option<Sent> {
    let mut lines = from.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let line = lines.next()?;
    let mut headers = Vec::new();
    for header in lines {
        let (name, value) = header.split_once(':')?;
        headers.push(format!("{}: {}", name.to_lowercase(), value.trim()));
    }
    headers.sort_by_key(|header| header.split(':').next().map(str::to_owned));
    let len = headers.iter().find_map(|header| header.strip_prefix("content-length: ")?.parse().ok());
    let mut body = Vec::new();
    from.take(len.unwrap_or(0)).read_to_end(&mut body).ok()?;
    Some(Sent { line, headers, body: body.escape_ascii().to_string() })
}

struct Bench {
    site: Site,
    web: Web,
    requests: Receiver<Sent>,
}

impl Bench {
    fn new() -> Self {
        let site = Site::new("");
        site.write("blob.bin", b"\0\xff\r\nPK\n");
        site.write("note.txt", "two words\r\n& a line\n");
        site.write("order.json", "{\n  \"order\": 17\n}\n");
        site.write("form", "a=1&b=2\n");
        site.write("headers", "X-One: 1\r\n\nX-Two: 2\n");
        let web = Web::down();
        let (sender, requests) = channel();
        web.start_raw(move |stream, _| {
            let mut stream = BufReader::new(stream);
            while let Some(sent) = read_request(&mut stream) {
                drop(sender.send(sent));
                drop(stream.get_mut().write_all(&Reply::new(200).bytes()));
            }
        });
        Self { site, web, requests }
    }

    fn sh(&self, script: &str) -> Ran {
        let mut sh = self.site.program("sh");
        Ran::of(sh.env("U", self.web.url("")).env("H", self.web.address.to_string()).args(["-c", script]), b"")
    }

    #[track_caller]
    fn send(&self, program: &str, line: &str) -> Sent {
        let ran = self.sh(&format!("{program} {line}"));
        assert!(ran.status.success(), "{program} {line}: {ran:?}");
        self.requests.recv_timeout(PATIENCE).unwrap()
    }
}

/// Takes out what may differ: each program's own headers, a form's boundary, and the label on JSON that has none.
fn comparable(mut sent: Sent, line: &str) -> Sent {
    let is_own = Regex::new(r"^(idempotency-key: |user-agent: (curl|retryd)/|content-length: )").unwrap();
    sent.headers.retain(|header| !is_own.is_match(header));
    let boundary = Regex::new(r"-{8,}\w+").unwrap();
    for text in sent.headers.iter_mut().chain([&mut sent.body]) {
        *text = boundary.replace_all(text, "BOUNDARY").into_owned();
    }
    if sent.body.starts_with('{') && !line.to_lowercase().contains("content-type") {
        for header in &mut sent.headers {
            *header = header.replace("application/x-www-form-urlencoded", "application/json");
        }
    }
    // Some versions of curl write the escapes in a query in lower case.
    let escape = Regex::new(r"%[0-9a-f]{2}").unwrap();
    sent.line = escape.replace_all(&sent.line, |found: &regex::Captures<'_>| found[0].to_uppercase()).into_owned();
    sent
}

#[test]
#[ignore = "needs curl"]
fn curl_and_retryd_send_the_same_requests() {
    let bench = Bench::new();
    let _daemon = bench.site.serve();
    for line in LINES {
        let expected = comparable(bench.send("curl", line), line);
        for program in ["retryd run", "retryd submit --wait"] {
            assert_eq!(comparable(bench.send(program, line), line), expected, "{program} {line}");
        }
    }
}

#[test]
fn a_bare_url_is_a_call_and_its_token_is_not_listed() {
    let bench = Bench::new();
    let _daemon = bench.site.serve();
    for line in ["-H 'Authorization: hush' -d x $U/a", "$U/a -H 'Authorization: hush' -d x"] {
        let sent = bench.send("retryd submit --wait", line);
        assert_eq!((&*sent.line, &*sent.body), ("POST /a HTTP/1.1", "x"));
        assert!(sent.headers.contains(&"authorization: hush".to_owned()), "{sent:?}");
    }
    let listed = bench.sh("retryd list && retryd list --json").ok();
    assert!(listed.contains(r#""kind":"http""#) && !listed.contains("hush"), "{listed}");
}

#[test]
fn a_url_with_no_scheme_is_not_queued_as_a_program() {
    let bench = Bench::new();
    for url in ["127.0.0.1:9/a", "localhost/a", "own.invalid/a"] {
        assert!(bench.sh(&format!("retryd submit {url} -H 'Authorization: hush'")).fails(2).contains("http://"));
    }
}

#[test]
fn a_url_among_a_commands_arguments_stays_there() {
    let bench = Bench::new();
    let url = bench.web.url("");
    for (line, printed) in [
        ("echo -L $U --json '{}' -H x", format!("-L {url} --json {{}} -H x\n")),
        ("-e A=1 echo $U", format!("{url}\n")),
        ("-- echo $U", format!("{url}\n")),
        ("--shell 'echo $1 $2' $U -k", format!("{url} -k\n")),
        ("--name $U echo named", "named\n".to_owned()),
    ] {
        assert_eq!(bench.sh(&format!("retryd run {line}")).ok(), printed);
    }
}

#[test]
fn a_path_that_is_not_ascii_is_percent_encoded() {
    let bench = Bench::new();
    assert_eq!(bench.send("retryd run", "--url $U/café.txt?q=ü").line, "GET /caf%C3%A9.txt?q=%C3%BC HTTP/1.1");
}

#[test]
fn a_host_that_is_not_ascii_is_punycode() {
    let bench = Bench::new();
    // The test's own server is the proxy, so the name is never looked up.
    bench.site.write("retryd.toml", format!("http.proxy = '{}'", bench.web.url("")));
    bench.sh("retryd run -n 1 --timeout 30s --url http://bücher.example/");
    let sent = bench.requests.recv_timeout(PATIENCE).unwrap();
    assert!(sent.line.contains("xn--bcher-kva.example"), "{sent:?}");
}

#[test]
fn headers_and_files_are_sent_as_curl_sends_them() {
    let bench = Bench::new();
    let sent =
        bench.send("retryd run", "--url $U -H Expect: -H User-Agent: -H 'Cookie: a=1' -H 'Cookie: b=2' -d @form");
    let is_checked = |header: &&String| ["expect", "user-agent", "cookie"].iter().any(|name| header.starts_with(name));
    assert_eq!(sent.headers.iter().filter(is_checked).collect::<Vec<_>>(), ["cookie: a=1", "cookie: b=2"]);
    assert_eq!(sent.body, "a=1&b=2");
    assert_eq!(bench.send("retryd run", "$U --data-binary @form").body, r"a=1&b=2\n");
}

#[test]
fn an_item_is_encoded_once_where_a_flag_encodes() {
    let bench = Bench::new();
    let _daemon = bench.site.serve();
    let submit = "echo 'a&b' | retryd submit --wait --each";
    assert_eq!(bench.send(submit, "$U --data-urlencode 'q=is {}'").body, "q=is+a%26b");
    assert_eq!(bench.send(submit, "$U/ -G --data-urlencode 'q={}'").line, "GET /?q=a%26b HTTP/1.1");
    assert!(bench.sh(&format!("{submit} $U -u '{{}}:'")).fails(2).contains("URL"));
}

#[test]
fn json_with_no_data_is_still_the_format_of_submit() {
    let bench = Bench::new();
    let _daemon = bench.site.serve();
    for line in ["--json $U", "--json --url $U", "$U --json", "--json --json '[1]' $U"] {
        assert!(bench.sh(&format!("retryd submit --delay 1h {line}")).json()["id"].is_u64(), "{line}");
    }
}

#[test]
fn a_flag_that_would_not_act_as_in_curl_is_refused_with_what_to_write() {
    let bench = Bench::new();
    let _daemon = bench.site.serve();
    for (line, told) in [
        ("run -fsSL $U", "final URL"),
        ("run $U --location", "final URL"),
        ("run --cacert ca.pem $U", "ca_file"),
        ("run -b a=1 $U", "Cookie"),
        ("run -e http://shop.example/ $U", "Referer"),
        ("run -n $U", "-u USER"),
        ("run --retry 3 --url $U", "--max-attempts"),
        ("run -w '%{http_code}' $U", "exit status"),
        ("submit -w '%{http_code}' $U", "--wait"),
        ("submit -o out $U", "logs --body"),
        ("run $U $U", "one URL"),
        ("run -u ann $U", "USER:"),
        ("run -u a:b -H 'Authorization: c' $U", "keep one"),
        ("run -d a=1 -F b=2 $U", "keep to one"),
        ("run -G -F b=2 $U", "--data-urlencode"),
        ("run -F 'a=b;c' $U", "--form-string"),
        ("run -F a=@- -H @- $U", "stdin"),
        ("run -m 1 --timeout 2 $U", "--timeout"),
        ("run -d a=1 $H/path", "http://"),
    ] {
        let message = bench.sh(&format!("retryd {line}")).fails(2);
        assert!(message.contains(told), "{line}: {message}");
    }
    assert!(bench.requests.try_recv().is_err());
}

#[test]
fn run_prints_and_saves_as_curl_does() {
    let site = Site::new("");
    let web = Web::new(|call| Reply::new(if call.path == "/ok" { 200 } else { 503 }).body(&call.path));
    let run = |flags: &str, path: &str| {
        let line = format!("run -n 2 --sleep 0 {flags} {}", web.url(path));
        site.run(&line.split_whitespace().collect::<Vec<_>>())
    };
    assert_eq!(run("-o out", "/ok").ok(), "");
    assert_eq!(site.read("out"), "/ok");
    assert_eq!(run("-o -", "/ok").ok(), "/ok");
    assert!(run("-o missing/out", "/ok").fails(1).contains("missing/out"));

    let ran = run("-fsS -o out", "/busy");
    assert_eq!((site.read("out").as_str(), ran.stdout.as_str()), ("/ok", ""));
    assert!(matches!(ran.fails(1).lines().collect::<Vec<_>>()[..], [line] if line.contains("http:503")));
    let ran = run("-s", "/busy");
    assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("/busy", ""));
    assert_eq!(run("-f", "/busy").stdout, "");
    run("-o out", "/busy").fails(1);
    assert_eq!(site.read("out"), "/busy");
}
