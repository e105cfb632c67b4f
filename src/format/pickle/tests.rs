use super::*;
use crate::format::limits;

// Python's own pickles of one value, in protocols 2 and 4:
//     d = OrderedDict(b=[1, -2, 300, 70000, -2**40, 2**70], a=(0.5, None, True))
//     n = NS(); n.name = "café"; n.me = n
//     {"ordered": d, "again": d, "object": n, "other": [{1}, b"\xff", date(2020, 1, 2)]}
const PROTOCOL_2: &[u8] = b"\
    \x80\x02}q\x00(X\x07\x00\x00\x00orderedq\x01ccollections\x0aOrderedDict\x0aq\x02)Rq\x03(X\
    \x01\x00\x00\x00bq\x04]q\x05(K\x01J\xfe\xff\xff\xffM,\x01Jp\x11\x01\x00\x8a\x06\x00\x00\
    \x00\x00\x00\xff\x8a\x09\x00\x00\x00\x00\x00\x00\x00\x00@eX\x01\x00\x00\x00aq\x06G?\xe0\
    \x00\x00\x00\x00\x00\x00N\x88\x87q\x07uX\x05\x00\x00\x00againq\x08h\x03X\x06\x00\x00\x00ob\
    jectq\x09c__main__\x0aNS\x0aq\x0a)\x81q\x0b}q\x0c(X\x04\x00\x00\x00nameq\x0dX\x05\x00\x00\
    \x00caf\xc3\xa9q\x0eX\x02\x00\x00\x00meq\x0fh\x0bubX\x05\x00\x00\x00otherq\x10]q\x11(c__bu\
    iltin__\x0aset\x0aq\x12]q\x13K\x01a\x85q\x14Rq\x15c_codecs\x0aencode\x0aq\x16X\x02\x00\x00\
    \x00\xc3\xbfq\x17X\x06\x00\x00\x00latin1q\x18\x86q\x19Rq\x1acdatetime\x0adate\x0aq\x1bh\
    \x16X\x05\x00\x00\x00\x07\xc3\xa4\x01\x02q\x1ch\x18\x86q\x1dRq\x1e\x85q\x1fRq\x20eu.";
const PROTOCOL_4: &[u8] = b"\
    \x80\x04\x95\xe5\x00\x00\x00\x00\x00\x00\x00}\x94(\x8c\x07ordered\x94\x8c\x0bcollections\
    \x94\x8c\x0bOrderedDict\x94\x93\x94)R\x94(\x8c\x01b\x94]\x94(K\x01J\xfe\xff\xff\xffM,\x01J\
    p\x11\x01\x00\x8a\x06\x00\x00\x00\x00\x00\xff\x8a\x09\x00\x00\x00\x00\x00\x00\x00\x00@e\
    \x8c\x01a\x94G?\xe0\x00\x00\x00\x00\x00\x00N\x88\x87\x94u\x8c\x05again\x94h\x05\x8c\x06obj\
    ect\x94\x8c\x08__main__\x94\x8c\x02NS\x94\x93\x94)\x81\x94}\x94(\x8c\x04name\x94\x8c\x05ca\
    f\xc3\xa9\x94\x8c\x02me\x94h\x0fub\x8c\x05other\x94]\x94(\x8f\x94(K\x01\x90C\x01\xff\x94\
    \x8c\x08datetime\x94\x8c\x04date\x94\x93\x94C\x04\x07\xe4\x01\x02\x94\x85\x94R\x94eu.";

fn message(bytes: &[u8]) -> String {
    Pickle::parse(bytes).err().unwrap().to_string()
}

#[test]
fn pythons_values_are_read_in_both_protocols() {
    for bytes in [PROTOCOL_2, PROTOCOL_4] {
        let pickle = Pickle::parse(bytes).unwrap();
        let get = |key| pickle.root().get(key).unwrap();
        let keys: Vec<_> = get("again").entries().map(|(key, _)| key.text().unwrap()).collect();
        assert_eq!((keys, get("again").id), (vec!["b", "a"], get("ordered").id));
        let list = |key| get("ordered").get(key).unwrap().sequence().unwrap();
        let ints: Vec<_> = list("b").map(Value::int).collect();
        assert_eq!(ints, [Some(1), Some(-2), Some(300), Some(70000), Some(-1 << 40), None]);
        assert_eq!(list("a").map(Value::number).collect::<Vec<_>>(), [Some(0.5), None, Some(1.0)]);
        let object = get("object").get("me").unwrap().get("me").unwrap();
        assert_eq!(object.class(), Some(("__main__", "NS")));
        assert_eq!(object.get("name").unwrap().text(), Some("café"));
        let date = get("other").sequence().unwrap().last().unwrap();
        assert_eq!(date.class(), Some(("datetime", "date")));
    }
}

#[test]
fn every_truncation_is_refused() {
    for bytes in [PROTOCOL_2, PROTOCOL_4] {
        assert!((0..bytes.len()).all(|end| Pickle::parse(&bytes[..end]).is_err()));
    }
}

#[test]
fn a_fault_is_reported_with_its_place() {
    assert!(message(b"\x80\x02N").contains("is cut short"));
    assert!(message(b"\x80\x02h\x07.").contains("0x68, at byte 2"));
    // A mark hides the values below it, and a length is not trusted.
    assert!(message(b"NN(\x86.").contains("0x86, at byte 3"));
    assert!(message(b"\x8d\xff\xff\xff\xff\xff\xff\xff\xff.").contains("0x8d, at byte 0"));
    assert!(message(b"}(Nu.").contains("0x75, at byte 3"));
}

#[test]
fn depth_needs_no_stack_and_length_is_limited() {
    let nested = [&b"N"[..], &[0x85; 200_000], b"."].concat();
    assert_eq!(Pickle::parse(&nested).unwrap().root().sequence().unwrap().len(), 1);
    assert!(message(&vec![b'('; limits::PICKLE_OPCODES + 1]).contains("more than the limit"));
}
