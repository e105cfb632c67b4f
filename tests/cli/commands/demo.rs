//! `detector demo`

use super::squares::{self, BLUE, MODEL, RED, assert_has, json, names_by_record, picture};
use crate::project::Project;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

const DEMO: &str = "frames/%02d.ppm";

fn with_frames() -> Project {
    let project = squares::project();
    for (number, colour) in [RED, BLUE, [0; 3], RED].into_iter().enumerate() {
        project.write(&format!("frames/{number:02}.ppm"), picture(4, 4, &[((number, 1), colour)]));
    }
    project
}

fn read_until(source: &mut impl Read, end: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end) {
        let read = source.take(1).read_to_end(&mut bytes).unwrap();
        assert_eq!(read, 1, "{}", String::from_utf8_lossy(&bytes));
    }
    bytes
}

#[test]
fn every_frame_is_printed_recorded_and_written() {
    let project = with_frames();
    let flags = "-ext_output -json_file_output o.json -out_filename o.avi -prefix shots/f";
    let run = project.succeed(&format!("detector demo {MODEL} {DEMO} {flags}"));
    let first =
        "Objects:\n\nred: 88% \t(left_x:    0   top_y:    8   width:    8   height:    8)\n\nFPS:";
    assert_has(&run.stdout, &format!("Video stream: 32 x 32 \n{first}"));
    assert_has(&run.stdout, "Stream closed.\ninput video stream closed. \n");
    assert_eq!(
        names_by_record(&json(&project, "o.json")),
        [vec!["red"], vec!["blue"], vec![], vec!["red"]]
    );
    assert!(project.read("shots/f_00000004.jpg").starts_with(b"\xff\xd8"));
    let again = project.succeed(&format!("detector demo {MODEL} o.avi"));
    assert_eq!(again.stdout.matches("Objects:").count(), 4);
    for flag in ["-out_filename", "-json_file_output"] {
        let run = project.fail(&format!("detector demo {MODEL} o.avi {flag} o.avi"));
        assert_has(&run.stderr, "would replace");
    }
    assert!(project.read("o.avi").starts_with(b"RIFF"));
    for frames in ["shots/f_%08d.jpg", "shots/f_00000002.jpg"] {
        let run = project.fail(&format!("detector demo {MODEL} {frames} -prefix ./shots/f"));
        assert_has(&run.stderr, "would replace");
    }
    project.succeed(&format!("detector demo {MODEL} shots/f_%08d.jpg -prefix shots/g"));
}

#[test]
fn the_ports_serve_loopback_and_a_signal_ends_the_json() {
    let project = with_frames();
    let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [json_port, mjpeg_port] = free.map(|listener| listener.local_addr().unwrap().port());
    let flags =
        format!("-benchmark -time_limit_sec 60 -json_port {json_port} -mjpeg_port {mjpeg_port}");
    let mut command = project.command(&format!("detector demo {MODEL} {DEMO} {flags}"));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notices = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let notice = notices.find(|line| line.contains("MJPEG")).unwrap();
    assert_has(&notice, &format!("http://127.0.0.1:{mjpeg_port}/ to this machine only"));
    let [mut records, mut pictures] = [json_port, mjpeg_port].map(|port| {
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        client.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        assert!(read_until(&mut client, b"\r\n\r\n").starts_with(b"HTTP/1.0 200 OK\r\n"));
        client
    });
    let part = read_until(&mut pictures, b"\r\n\r\n\xff\xd8");
    assert!(part.starts_with(b"--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: "));
    let mut text = read_until(&mut records, b"\n}");

    let pid = child.id().to_string();
    assert!(std::process::Command::new("kill").arg(pid).status().unwrap().success());
    records.read_to_end(&mut text).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(143));
    assert_eq!(names_by_record(&serde_json::from_slice(&text).unwrap())[0], ["red"]);
}

#[test]
fn what_a_frame_shows_is_posted() {
    let (project, server) = (with_frames(), TcpListener::bind("127.0.0.1:0").unwrap());
    let flags = format!("-time_limit_sec 60 -http_post_host {}/seen", server.local_addr().unwrap());
    let listening = std::thread::spawn(move || {
        let mut client = server.accept().unwrap().0;
        let request = read_until(&mut client, DEMO.as_bytes());
        client.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        String::from_utf8(request).unwrap()
    });
    let run = project.succeed(&format!("detector demo {MODEL} {DEMO} {flags}"));
    assert!(!run.stderr.contains("cannot post"), "{}", run.stderr);
    let request = listening.join().unwrap();
    assert!(request.starts_with("POST /seen HTTP/1.1\r\n"), "{request}");
    assert_has(&request, "\r\n\r\nred, id: 0\n\ntime:\n");
}
