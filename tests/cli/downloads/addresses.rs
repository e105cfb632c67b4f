//! Weights that are named by an address, or by the name of a published model.

use super::server::{Server, answer, closed_origin};
use super::{User, hexadecimal};
use crate::checkpoint::detector;
use crate::commands::squares;
use ring::digest::SHA256;
use std::net::TcpListener;

const FILE: &str = "/models/net.weights";

/// A user, a server that has the weights of their network, and those weights.
fn scene() -> (User, Server, Vec<u8>) {
    let (user, server) = (User::new(squares::project()), Server::start());
    let weights = user.project.read("net.weights");
    server.set(FILE, answer(200, &[], &weights));
    (user, server, weights)
}

fn test(weights: &str) -> String {
    format!("detector test net.data net.cfg {weights} images/1.ppm -dont_show")
}

fn pinned(origin: &str, content: &[u8]) -> String {
    format!("{origin}{FILE}#sha256={}", hexadecimal(&SHA256, content))
}

#[test]
fn an_address_with_a_checksum_is_fetched_once_unless_the_copy_is_damaged() {
    let (user, server, weights) = scene();
    let requests = || {
        let run = user.succeed(&test(&pinned(&server.origin, &weights)));
        assert!(run.stdout.ends_with("red: 88%\n") && !run.stderr.contains("Warning"));
        server.take_requests().len()
    };
    assert_eq!([requests(), requests()], [1, 0]);
    let [copy] = &user.cached()[..] else { panic!("{:?}", user.cached()) };
    assert!(copy.starts_with(user.project.path("home/.cache/darknet/downloads")));
    std::fs::write(copy, vec![1; weights.len()]).unwrap();
    assert_eq!(requests(), 1);
}

#[test]
fn an_address_without_a_checksum_gives_what_it_has_now() {
    let (user, server, mut weights) = scene();
    server.set("/latest", answer(302, &["Location: models/net.weights"], b""));
    for value in [0.25_f32, 0.5] {
        weights[20..24].copy_from_slice(&value.to_le_bytes());
        server.set(FILE, answer(200, &[], &weights));
        let run = user.succeed(&format!("average net.cfg out {}/latest -overwrite", server.origin));
        assert!(run.stderr.contains(&format!("#sha256={}", hexadecimal(&SHA256, &weights))));
        assert_eq!(user.project.read("out")[20..], weights[20..]);
    }
}

#[test]
fn the_address_of_a_checkpoint_stands_wherever_its_file_does() {
    let (user, server, _) = scene();
    let [best, other] = ["kite", "dog"].map(|name| detector(&[name]).saved());
    server.set("/best.pt?key=1", answer(200, &[], &best));
    user.project.write("best.pt", &best);
    user.project.write("other.pt", other);
    let address = format!("{}/best.pt?key=1", server.origin);
    let boxes = |model: &str| {
        let run = user.succeed(&format!("detect {model} images/1.ppm -thresh 0.3 -dont_show"));
        run.stdout.lines().filter(|line| line.ends_with('%')).collect::<String>()
    };
    let expected = boxes("best.pt");
    assert!(expected.contains("kite") && boxes(&address) == expected, "{expected}");
    assert_eq!(server.take_requests().len(), 1);
    let pinned = format!("{address}#sha256={}", hexadecimal(&SHA256, &best));
    assert_eq!(boxes(&format!("other.pt {pinned}")), boxes("other.pt best.pt"));
    user.refuse(&format!("detector init absent -model {pinned}"), &["absent"]);
}

#[test]
fn a_failed_download_names_its_remedy_and_leaves_nothing() {
    let (mut user, server, weights) = scene();
    let (origin, whole) = (&server.origin, answer(200, &[], &weights));
    server.set("/short", whole[..whole.len() - 9].to_vec());
    server.set("/busy", answer(503, &[], b""));
    server.set("/loop", answer(302, &["Location: /loop"], b""));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (address, parts) in [
        (pinned(origin, b"other"), ["has the checksum", "try again"]),
        (format!("{origin}/short"), ["broke off", "try again"]),
        (format!("{origin}/absent"), ["404", "check the address"]),
        (format!("{origin}/busy"), ["503", "try again later"]),
        (format!("{origin}/loop"), ["redirects", "name your copy"]),
        (format!("{origin}{FILE}#md5=0"), ["is not a checksum", "#sha256="]),
        (closed_origin() + FILE, ["cannot download", "check the network"]),
        ("http://".to_owned(), ["cannot download", "check the address"]),
    ] {
        user.refuse(&test(&address), &parts);
    }
    user.set("HF_HUB_DOWNLOAD_TIMEOUT", "1");
    user.refuse(&test(&format!("http://{}/a", silent.local_addr().unwrap())), &["timeout"]);
    assert_eq!(user.cached(), [] as [&std::path::Path; 0]);
}

#[test]
fn messages_leave_out_the_secrets_in_an_address() {
    let (user, server, _) = scene();
    let address = server.origin.replace("//", "//me:secret@") + "/absent?key=secret";
    assert!(!user.refuse(&test(&address), &["/absent: ", "404"]).contains("secret"));
}

#[test]
fn the_token_goes_with_an_address_on_the_hub_and_no_other() {
    let (mut user, server, weights) = scene();
    user.set("HF_TOKEN", "hf_secret");
    let etag = |content: &[u8]| format!("X-Linked-Etag: \"{}\"", hexadecimal(&SHA256, content));
    let location = format!("Location: {}{FILE}", server.origin);
    user.hub.set("/good.weights", answer(302, &[&location, &etag(&weights)], b""));
    user.hub.set("/bad.weights", answer(302, &[&location, &etag(b"other")], b""));
    user.refuse(&test(&format!("{}/bad.weights", user.hub.origin)), &["has the checksum"]);
    let run = user.succeed(&test(&format!("{}/good.weights", user.hub.origin)));
    assert!(!run.stderr.contains("Warning"), "{}", run.stderr);
    user.succeed(&test(&format!("{}{FILE}", server.origin)));
    let with_token = |server: &Server| {
        let requests = server.take_requests();
        (requests.iter().filter(|head| head.contains("Bearer hf_secret")).count(), requests.len())
    };
    assert_eq!([with_token(&user.hub), with_token(&server)], [(4, 4), (0, 3)]);
}

#[test]
fn processes_that_start_together_all_get_the_whole_file() {
    let (user, server, weights) = scene();
    let address = pinned(&server.origin, &weights);
    std::thread::scope(|scope| {
        for name in ["a", "b", "c", "d"] {
            let (user, address, weights) = (&user, &address, &weights);
            scope.spawn(move || {
                user.succeed(&format!("average net.cfg {name} {address}"));
                assert_eq!(user.project.read(name)[20..], weights[20..]);
            });
        }
    });
    assert_eq!(user.cached().len(), 1);
}

#[test]
fn the_address_of_safetensors_may_be_a_whole_model_but_no_backbone() {
    let (user, server, _) = scene();
    user.succeed("export net.cfg net.weights m.safetensors -names net.names");
    server.set("/m.safetensors", answer(200, &[], &user.project.read("m.safetensors")));
    let run = user.succeed(&format!("detector test {}/m.safetensors images/1.ppm", server.origin));
    assert!(run.stdout.ends_with("red: 88%\n") && server.take_requests().len() == 1);
    server.set("/model.safetensors", answer(200, &[], b"\x02\0\0\0\0\0\0\0{}"));
    let import = format!("import {}/model.safetensors", server.origin);
    user.refuse(&import, &["config.json", "OWNER/NAME"]);
}

#[test]
fn a_published_name_is_asked_for_through_the_proxy() {
    let (user, ..) = scene();
    for words in [&test("yolov4-tiny"), "detector init images -weights yolov4-tiny"] {
        user.refuse(words, &["/yolov4-tiny.weights: cannot download", "HTTPS_PROXY"]);
        let [request] = &user.proxy.take_requests()[..] else { panic!("not one request") };
        assert!(request.starts_with("CONNECT github.com:443 "), "{request}");
    }
}

#[test]
fn nothing_else_reaches_the_network() {
    let (user, _, weights) = scene();
    let listed = user.succeed("models").stdout;
    let row = listed.lines().find(|line| line.starts_with("  yolov4-tiny")).unwrap();
    assert!(["24.3 MB", "40.2%", "public domain", "https://"].iter().all(|x| row.contains(x)));
    user.refuse("detector init images -weights yolo11n", &["AGPL-3.0", "give the .pt"]);
    for words in [
        &test("yolov4-tiny.weights"),
        &test("backup/last"),
        "detector init images -model yolo11n.pt",
        "import runs/best.pt",
        "import runs/best.onnx",
    ] {
        user.refuse(words, &["cannot open"]);
    }
    user.refuse(&test("yolov4-tny"), &["cannot open", "`darknet models`"]);
    user.refuse("detector init images -backbone ./runs/swin", &["no such folder", "OWNER/NAME"]);
    user.project.write("yolov4-tiny", weights);
    user.succeed(&test("yolov4-tiny"));
    assert!(user.proxy.take_requests().is_empty() && user.hub.take_requests().is_empty());
}
