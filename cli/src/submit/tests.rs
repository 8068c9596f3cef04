use super::*;
use crate::{Cli, Command};
use clap::{CommandFactory, Parser};
use serde_json::{Value, json};

/// The Job and the warnings.
fn submit(script: &str, flags: &str) -> Result<(Value, Vec<String>), String> {
    let words = ["decent", "submit", "my script.sh"].into_iter().chain(flags.split_whitespace());
    let Command::Submit(options) =
        Cli::try_parse_from(words).map_err(|error| error.to_string())?.command
    else {
        unreachable!()
    };
    let mut request = Request::default();
    let (job, _) = draft(&options, ("my script.sh".as_ref(), script.into()), &mut request)
        .map_err(|error| format!("{error:#}"))?;
    Ok((json!(job), request.warnings))
}

fn script(mark: &str, lines: &str) -> String {
    let time = if mark == "#PBS" { "-l walltime=1:00:00" } else { "-t 60" };
    let directives: String =
        [time].into_iter().chain(lines.lines()).map(|line| format!("{mark} {line}\n")).collect();
    format!("#!/bin/bash\n{directives}true\n")
}

/// The spec in brief, with the fields of `resources` and `batch` at the top.
fn reading(script: &str, flags: &str) -> Value {
    let mut spec = submit(script, flags).unwrap().0["spec"].take();
    let size = |shape: &Value| {
        shape.get("nodes").cloned().unwrap_or(json!(format!("{} tasks", shape["tasks"])))
    };
    spec["sizes"] = spec["shapes"].as_array().unwrap().iter().map(size).collect();
    for part in ["resources", "batch"] {
        let fields = spec[part].take().as_object().cloned().unwrap_or_default();
        spec.as_object_mut().unwrap().extend(fields);
    }
    spec
}

#[track_caller]
fn check(mark: &str, cases: &[(&str, Value)]) {
    for (lines, expected) in cases {
        let spec = reading(&script(mark, lines), "");
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(&spec[field], value, "{field} of {lines:?}");
        }
    }
}

#[test]
fn sbatch_lines_read_as_its_manual_says() {
    check(
        "#SBATCH",
        &[
            ("", json!({"sizes": [1], "maxRunTime": "1h", "dialect": "Slurm", "restart": null})),
            (
                "-N2 --ntasks-per-n 4 --mem=6G",
                json!({"sizes": [2], "tasksPerNode": 4, "memoryPerNode": "6144Mi"}),
            ),
            ("-t 0-1:30\n--time=10:30#why", json!({"maxRunTime": "10m30s"})),
            (
                "-n 1 -c 2 --mem-per-cpu=500",
                json!({"sizes": ["1 tasks"], "cpusPerTask": 2, "memoryPerCpu": "500Mi"}),
            ),
            ("-N 2 -n 8", json!({"sizes": [2], "tasksPerNode": 4})),
            ("-N 2 -n 7", json!({"sizes": ["7 tasks"], "tasksPerNode": 4})),
            ("--nodes=2-4", json!({"sizes": [2, 3, 4]})),
            ("--nodes=2-8:3,1k", json!({"sizes": [2, 5, 8, 1024]})),
            ("--gres=gpu:a100:2", json!({"gpusPerNode": 2, "gpuType": "a100"})),
            ("--gres gpu", json!({"gpusPerNode": 1, "gpuType": null})),
            ("--gres=gpu:v100", json!({"gpusPerNode": 1, "gpuType": "v100"})),
            (
                "-N2 -G 8 --cpus-per-gpu=3 --mem-per-gpu=1g",
                json!({"gpusPerNode": 4, "cpusPerTask": 12, "memoryPerNode": "4096Mi"}),
            ),
            ("-N2 --ntasks-per-node=4 --gpus-per-task=1", json!({"gpusPerNode": 4})),
            ("-n4 --gpus=1", json!({"sizes": ["4 tasks"], "tasksPerNode": 4, "gpusPerNode": 1})),
            (
                "--gpus=a100:4 --gpus-per-task=1 -N1",
                json!({"tasksPerNode": 4, "gpusPerNode": 4, "gpuType": "a100"}),
            ),
            ("--gpus-per-node=4\n--gpus-per-task=2", json!({"tasksPerNode": 2, "gpusPerNode": 4})),
            (
                "-n4 --gpus-per-task=1",
                json!({"sizes": ["4 tasks"], "tasksPerNode": 1, "gpusPerNode": 1}),
            ),
            (
                "--mail-type=begin\n--mail-type=fail",
                json!({"options": {"mail-type": "begin,fail"}}),
            ),
            ("-o /run/logs/o --workdir=/run", json!({"output": "logs/o"})),
            ("--array=0-18:2%4", json!({"array": {"indices": "0-18:2", "maxRunning": 4}})),
            (
                "-J 'it is' # isn't\n-o \"./logs/run %j.out\" -e /dev/null",
                json!({"name": "it is", "output": "logs/run %j.out", "error": null}),
            ),
            ("--no-requeue -H", json!({"restart": "Never", "suspend": true})),
            ("--export=NONE,A=b=c", json!({"env": [{"name": "A", "value": "b=c"}]})),
            (
                "-d afterok:a:b,afterany:c",
                json!({"after": [{"job": "a"}, {"job": "b"}, {"job": "c", "when": "Ended"}]}),
            ),
            ("-D /data/run", json!({"workDir": "/data/run"})),
            (
                "--mem=0 --exclusive -C 'ib&big' --nice -p a,b",
                json!({"memoryPerNode": null,
            "options": {"all-memory": "", "exclusive": "", "constraint": "ib&big", "nice": "100", "partition": "a,b"}}),
            ),
        ],
    );
}

#[test]
fn pbs_lines_read_as_its_manuals_say() {
    let shape = |nodes, walltime: &str, weight| json!({"nodes": nodes, "walltime": walltime, "weight": weight});
    check(
        "#PBS",
        &[
            (
                "-l nodes=2:ppn=4,walltime=90",
                json!({"sizes": [2], "tasksPerNode": 4, "maxRunTime": "1m30s", "dialect": "PBS"}),
            ),
            (
                "-l mem=8gb -l nodes=1:ppn=2:gpus=1:ib+1:ib:gpus=1:ppn=2",
                json!({"sizes": [2], "memoryPerNode": "4096Mi", "gpusPerNode": 1, "options": {"feature": "ib"}}),
            ),
            (
                "-l select=2:ncpus=8:mpiprocs=4:mem=4gb",
                json!({"sizes": [2], "tasksPerNode": 4, "cpusPerTask": 2, "memoryPerNode": "4096Mi"}),
            ),
            (
                "-l select=1:ncpus=8:ompthreads=8",
                json!({"cpusPerTask": 8, "env": [{"name": "OMP_NUM_THREADS", "value": "8"}]}),
            ),
            (
                "-l nodes=1:ppn=8:big,ncpus=8,mem=32gb,pmem=2gb,feature=ib",
                json!({"cpusPerTask": null, "memoryPerNode": "32768Mi", "options": {"feature": "big:ib"}}),
            ),
            (
                "-l ngpus=1,select=2:ncpus=128:mpiprocs=48",
                json!({"cpusPerTask": 2, "gpusPerNode": 1}),
            ),
            (
                "-v \"A='x,y'\" -t 1-2 -j oe -o out",
                json!({"env": [{"name": "A", "value": "x,y"}], "output": "out-%a"}),
            ),
            (
                "-l select=64:ncpus=1:mem=1gb",
                json!({"sizes": ["64 tasks"], "memoryPerCpu": "1024Mi"}),
            ),
            (
                "-l place=scatter:excl\n-l select=3",
                json!({"sizes": [3], "options": {"exclusive": ""}}),
            ),
            (
                "-l trl=1@3600@1:2@1900@2",
                json!({"shapes": [shape(1, "1h", 1), shape(2, "31m40s", 2)]}),
            ),
            (
                "-l trl=1@1:00:00@3:2@0:30:00@1",
                json!({"shapes": [shape(1, "1h", 3), shape(2, "30m", 1)]}),
            ),
            ("-l trl=2@500:4@250", json!({"sizes": [2, 4]})),
            (
                "-J 1-6 -P climate -q long@server",
                json!({"array": {"indices": "1-6"}, "options": {"project": "climate", "partition": "long"}}),
            ),
            (
                "-t 1,5-9%2 -r n",
                json!({"array": {"indices": "1,5-9", "maxRunning": 2}, "restart": "Never"}),
            ),
            ("-o host:out/$PBS_JOBID.5%", json!({"output": "out/%j.5%%", "error": "%x.e%j"})),
            ("-j eo -e logs/", json!({"output": "logs/%x.e%j", "error": null})),
            (
                "-v A=1,B=2 -F \"x 'y z'\" -N a#b # why",
                json!({"args": ["x", "y z"], "name": "a#b"}),
            ),
            (
                "-W depend=afterok:a,afternotok:b,group_list=g",
                json!({"after": [{"job": "a"}, {"job": "b", "when": "Failed"}], "options": {"group": "g"}}),
            ),
        ],
    );
    let continued = reading("  #PBS -l procs=16,\\\n  pmem=2gb -S /bin/csh\ntrue", "");
    assert_eq!(
        (&continued["sizes"], &continued["memoryPerCpu"]),
        (&json!(["16 tasks"]), &json!("2048Mi"))
    );
    assert!(continued["script"].as_str().unwrap().starts_with("#!/bin/csh\n"));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_and_line() {
    let cases = [
        ("#SBATCH", "--signal=B:USR1@60", "--signal", "signal"),
        ("#SBATCH", "--gres=tmp:5G", "--gres", "tmp"),
        ("#SBATCH", "--gpu_cmode shared -N2", "--gpu_cmode", "gpu_cmode"),
        ("#SBATCH", "-d singleton", "--dependency", "dependency"),
        ("#SBATCH", "--mem=1.5G", "--mem=1.5G", "mem"),
        ("#PBS", "-l nodes=n01+n02", "nodes=n01+n02", "hosts"),
        ("#PBS", "-l select=1:ncpus=2:model=sky", "model", "model"),
        ("#PBS", "-l software=matlab", "software", "software"),
        ("#PBS", "-I", "-I", "I"),
    ];
    for (mark, line, named, ignore) in cases {
        let error = submit(&script(mark, line), "").unwrap_err();
        assert!(error.contains("line 3") && error.contains(named), "{error}");
        let warnings = submit(&script(mark, line), &format!("--ignore {ignore}")).unwrap().1;
        assert!(warnings.len() == 1 && warnings[0].contains(named), "{warnings:?}");
    }
    let malformed = [
        ("--n 2", "--n"),
        ("–N 2", "–N"),
        ("--time = 5", "\"5\""),
        ("-J 'a", "quote"),
        ("--nodes", "lacks"),
        ("hetjob", "several parts"),
    ];
    for (line, named) in malformed {
        let error = submit(&script("#SBATCH", line), "").unwrap_err();
        assert!(error.contains("line 3") && error.contains(named), "{error}");
    }
}

#[test]
fn no_option_of_either_system_is_dropped_in_silence() {
    let quiet = ["parsable", "ignore-pbs", "quiet", "verbose", "requeue", "wait", "z", "S"];
    for (mark, dashes, reader) in
        [("#SBATCH", "--", sbatch::reader()), ("#PBS", "-", qsub::reader())]
    {
        let without_script = |mut job: Value| {
            job["spec"].as_object_mut().map(|spec| (spec.remove("script"), spec.clone()).1)
        };
        let plain = without_script(submit(&script(mark, ""), "").unwrap().0);
        for arg in reader.get_arguments().filter(|arg| !quiet.contains(&arg.get_id().as_str())) {
            let value =
                if arg.get_num_args().is_some_and(|it| it.min_values() == 0) { "" } else { " 3" };
            if let Ok((job, warnings)) =
                submit(&script(mark, &format!("{dashes}{}{value}", arg.get_id())), "")
            {
                assert!(without_script(job) != plain || !warnings.is_empty(), "{}", arg.get_id());
            }
        }
    }
}

#[test]
fn each_line_that_only_looks_like_a_directive_gets_a_warning() {
    let lines = [
        "#SBATCH -t 45",
        "##SBATCH -N4",
        "#SBTACH -N3",
        " #SBATCH -t 5",
        "#sbatch -N5",
        "# see -h",
        "#BSUB -n 2",
        "true",
        "#SBATCH -N2",
    ];
    let (job, warnings) = submit(&lines.join("\n"), "").unwrap();
    assert_eq!(job["spec"]["shapes"], json!([{"nodes": 1, "walltime": "45m"}]));
    assert_eq!(
        warnings.iter().map(|it| &it[..6]).collect::<Vec<_>>(),
        ["line 3", "line 4", "line 5", "line 7", "line 9"]
    );
}

#[test]
fn a_script_reads_the_same_however_it_was_saved() {
    for mark in ["#SBATCH", "#PBS"] {
        let clean = script(mark, if mark == "#PBS" { "-N Größe_1" } else { "-J Größe_1" });
        let expected = submit(&clean, "").unwrap();
        assert_eq!(expected.0["metadata"]["name"], "grosse-1");
        for saved in [
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace('\n', "\r"),
            format!("\n\n{clean}"),
        ] {
            assert_eq!(submit(&saved, "").unwrap(), expected, "{saved:?}");
        }
        let spaced = clean.replace(" -", "\u{a0}\t-").replace('\n', " \n\n");
        assert_eq!(reading(&spaced, "")["maxRunTime"], "1h");
    }
    assert!(submit("#\0!\0", "").unwrap_err().contains("UTF-16"));
    assert!(submit(" \n", "").unwrap_err().contains("empty"));
}

#[test]
fn the_command_line_wins_over_the_script() {
    Cli::command().debug_assert();
    let flags = "-n team -n 6 -N3 -t 5 -o json -o out.txt --cluster a,b --input job:first/x --input d=s3://b/k/ --secret s one -- -two";
    let (job, _) = submit(&script("#PBS", "-l nodes=2"), flags).unwrap();
    assert_eq!(job["metadata"], json!({"name": "my-script", "namespace": "team"}));
    let spec = reading(&script("#PBS", "-l nodes=2"), flags);
    let inputs = json!([{"path": "x", "job": {"name": "first", "path": "x"}}, {"path": "d", "url": "s3://b/k/", "secret": "s"}]);
    let fields = ["sizes", "tasksPerNode", "maxRunTime", "output", "args", "inputs"]
        .map(|field| spec[field].clone());
    assert_eq!(json!(fields), json!([[3], 2, "5m", "out.txt", ["one", "-two"], inputs]));
    let shaped = reading("#SBATCH -N2 -n8\ntrue", "--shape 1@2h --shape 4@40m@3");
    assert_eq!(
        json!([shaped["sizes"], shaped["tasksPerNode"], shaped["maxRunTime"]]),
        json!([[1, 4], 4, null])
    );
}

#[test]
fn a_scripts_own_launchers_and_commands_are_found() {
    let cases = [
        ("# srun x\necho use sbatch\n$DECENT_MPIRUN ./a # not mpirun", json!(null)),
        ("time srun -n $N --cpu-bind=cores \\\n ./a", json!(["srun"])),
        ("echo \"step #1\"; mpirun ./a\t# not sbatch", json!(["mpirun"])),
        ("srun --multi-prog x", json!(["Slurm"])),
        (
            "h=$(scontrol show hostnames | head -1); RUN=\"mpirun -np 2\"",
            json!(["Slurm", "mpirun"]),
        ),
        ("cd x && /usr/bin/pbsdsh hostname", json!(["PBS"])),
    ];
    cases
        .iter()
        .for_each(|(script, needs)| assert_eq!(&reading(script, "")["needs"], needs, "{script}"));
}

#[test]
fn a_jsdl_document_becomes_the_same_kind_of_job() {
    let document = include_str!("../../../examples/from-batch/ranks.jsdl");
    let spec = reading(document, "");
    let fields = ["name", "sizes", "tasksPerNode", "maxRunTime", "memoryPerNode", "output", "args"]
        .map(|field| spec[field].clone());
    assert_eq!(
        json!(fields),
        json!(["ranks", [2], 2, "10m", "1024Mi", "ranks.txt", ["printenv", "GREETING"]])
    );
    let staged = |uri| {
        let staging = format!(
            "<DataStaging><FileName>in</FileName><Source><URI>{uri}</URI></Source></DataStaging></JobDescription>"
        );
        submit(&document.replace("</JobDescription>", &staging), "")
    };
    assert_eq!(
        staged("https://example.org/a").unwrap().0["spec"]["inputs"],
        json!([{"path": "in", "url": "https://example.org/a"}])
    );
    assert!(staged("gsiftp://example.org/a").unwrap_err().contains("DataStaging"));
    assert!(submit(&document[..document.len() / 2], "").unwrap_err().contains("XML"));
}
