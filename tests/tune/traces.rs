use anyhow::Result;
use modelshard::tune::trace::{read_rates, read_trace};

#[test]
fn a_trace_is_the_same_however_it_was_saved() -> Result<()> {
    for text in [
        "time,model\n0,a\n1.5,b\n90,a\n",
        "time,model\n90,a\n0,a\n1.5,b",
        "Requests in March;;\r\n;;\r\nTime;Status; Model \r\n0;200;a\r\n;;\r\n1,5;200; b\r\n90;200;a\r\n",
        "model_name\tTimestamp\na\t2027-01-31 09:30:00\nb\t2027-01-31 09:30:01.5\na\t2027-01-31 09:31:30\n",
        "\"time\",\"model\",\n\"2027-01-31T09:30:00Z\",\"a\",\n2027-01-31T10:30:01+01:00,b,\n2027/01/31 09:31:30,a\n",
        "time;model\n31.01.2027 23:59;a\n31.01.2027 23:59:01;b\n01.02.2027 00:00:30;a\n",
        "time,model\n1/31/2027 11:59 PM,a\n1/31/2027 11:59:01 PM,b\n2/1/2027 12:00:30 AM,a\n",
        "time,model\n1/2/2027 9:30,a\n1/2/2027 9:31,b\n1/2/2027 9:31:30,a\n",
        "time,model\n2027/1/31 9:30,a\n2027/1/31 9:31,b\n2027-01-31 9:31:30,a\n",
        "time,model\n1800000000000,a\n1800000001500,b\n1800000090000,a\n",
        "time,model\n0,a\n# joined here\ntime,model\n1.5,b\n90,a\n",
    ] {
        let trace = read_trace(text)?;
        let names: Vec<_> = trace.requests.iter().map(|&at| &*trace.names[at as usize]).collect();
        assert_eq!((names, trace.seconds), (vec!["a", "b", "a"], Some(90.0)), "{text}");
    }
    Ok(())
}

#[test]
fn what_cannot_be_read_for_sure_is_refused_with_its_line_and_field() {
    for (text, start) in [
        ("time,model\n1/2/2027 9:30,a\n\n1/3/2027 9:30,b\n", "4: time: \"1/3/2027 9:30\" is not clear about"),
        ("time,model\n46401.375,a\n46401.5,b\n", "2: time: \"46401.375\" is not clearly seconds or days"),
        ("time,model\r\n0,a\r\nNaN,b\r\n", "3: time: \"NaN\""),
        ("time,model\n0,\n", "2: model: \"\" is not a model's name"),
        ("time,model\n1,5,a\n", "2: more fields than the header"),
        ("0,a\n1,b\n", "1: no header has a column named model"),
        ("model,rate\na,1\n", "1: a trace has a row for each request"),
        ("time,model\n", "1: there are no requests"),
    ] {
        let error = read_trace(text).expect_err(text).to_string();
        assert!(error.starts_with(start), "{error}");
    }
    for (text, start) in [
        ("model,rate\na,-1\n", "2: rate: \"-1\""),
        ("model,rate\na,\"1,500\"\n", "2: rate: \"1,500\""),
        ("model,count\na,1\n", "1: no header has a column named rate"),
    ] {
        let error = read_rates(text).expect_err(text).to_string();
        assert!(error.starts_with(start), "{error}");
    }
}
