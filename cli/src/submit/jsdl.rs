//! JSDL 1.0 documents (OGF GFD.136), with the POSIX, HPC Profile and SPMD applications.

use super::request::{Per, Request, count, log_file, refuse};
use anyhow::{Context, Result, bail, ensure};
use decent_model::{Input, Output};
use roxmltree::{Document, Node};

fn name<'a>(node: Node<'a, '_>) -> &'a str {
    node.tag_name().name()
}

fn text<'a>(node: Node<'a, '_>) -> &'a str {
    node.text().unwrap_or_default().trim()
}

fn below<'a>(node: Node<'a, '_>, wanted: &str) -> Option<&'a str> {
    node.descendants().find(|node| name(*node) == wanted).map(text)
}

/// The least that a range allows. With only an upper bound, that.
fn amount(node: Node) -> Result<u64> {
    let kinds = ["Exact", "LowerBoundedRange", "LowerBound", "UpperBoundedRange"];
    let number =
        kinds.iter().find_map(|kind| below(node, kind)).unwrap_or(text(node)).parse::<f64>().ok();
    Ok(number.filter(|it| (1.0..1e18).contains(it)).context("it holds no number above 0")?.ceil()
        as u64)
}

fn small(node: Node) -> Result<u32> {
    count(&amount(node)?.to_string())
}

fn stage(request: &mut Request, node: Node) -> Result<()> {
    let path = below(node, "FileName").context("it has no FileName")?.trim_start_matches("./");
    if below(node, "CreationFlag").is_some_and(|flag| flag != "overwrite") {
        request.warn("its CreationFlag is taken to be overwrite")?;
    }
    if below(node, "DeleteOnTermination") == Some("false") {
        request.warn("the file goes with the work directory, unless it is an output")?;
    }
    for end in node.children().filter(|end| ["Source", "Target"].contains(&name(*end))) {
        let url = below(end, "URI").unwrap_or_default();
        match (name(end), url.split_once("://").map(|parts| parts.0)) {
            ("Source", Some("https" | "s3")) => {
                request.spec.inputs.push(Input {
                    path: path.into(),
                    url: Some(url.into()),
                    ..Input::default()
                });
            }
            ("Target", Some("s3")) if url.ends_with(&format!("/{path}")) => {
                let (url, include) =
                    (Some(url[..url.len() - path.len()].into()), vec![format!("/{path}")]);
                request.spec.outputs.push(Output { url, include, ..Output::default() });
            }
            ("Source", _) => {
                refuse("DataStaging", "a source is an https or s3 URI; --input sends a local file")?
            }
            _ => refuse(
                "DataStaging",
                "a target is an s3 URI that ends in the file's name; `decent get` fetches any",
            )?,
        }
    }
    Ok(())
}

fn apply(request: &mut Request, node: Node) -> Result<()> {
    if node.has_attribute("filesystemName") || below(node, "FilesystemName").is_some() {
        request.refuse("filesystemName", "all paths are in the work directory");
    }
    let (value, resources) = (text(node), &mut request.spec.resources);
    match name(node) {
        "JobName" => request.batch.name = Some(value.into()),
        "JobProject" => request.pass("account", value)?,
        "Description" | "JobAnnotation" | "ApplicationVersion" => {}
        "ApplicationName" if node.parent().is_some_and(|it| below(it, "Executable").is_some()) => {}
        "ApplicationName" => bail!("the application has no Executable"),
        "Executable" => request.spec.command = vec![value.into()],
        "Argument" => request.spec.args.push(node.text().unwrap_or_default().into()),
        "Environment" => request.set_variable(
            node.attribute("name").context("it has no name")?,
            node.text().unwrap_or_default(),
        )?,
        "Output" => request.batch.output = log_file(&value.replace('%', "%%"))?,
        "Error" => request.batch.error = log_file(&value.replace('%', "%%"))?,
        "WorkingDirectory" => request.set_work_dir(name(node), value)?,
        "WallTimeLimit" => request.seconds = Some(amount(node)?),
        "MemoryLimit" | "IndividualPhysicalMemory" => {
            let least = request.bytes.entry(Per::Node).or_default();
            *least = amount(node)?.max(*least);
        }
        "TotalPhysicalMemory" => drop(request.bytes.insert(Per::Job, amount(node)?)),
        "TotalResourceCount" => {
            let most = below(node, "UpperBound")
                .and_then(|most| most.parse::<f64>().ok())
                .unwrap_or(0.0)
                .min(1e5);
            let least = small(node)?;
            request.set_nodes((least..=least.max(most as u32)).collect())?;
        }
        "NumberOfProcesses" if value.is_empty() => {}
        "NumberOfProcesses" => request.tasks = Some(small(node)?),
        "ProcessesPerHost" => resources.tasks_per_node = Some(small(node)?),
        "ThreadsPerProcess" => resources.cpus_per_task = Some(small(node)?),
        // An SPMD application's own figures say more.
        "TotalCPUCount" if request.tasks.is_some() => request.cpus = Some(small(node)?),
        "TotalCPUCount" => {
            request.tasks = Some(small(node)?.div_ceil(resources.cpus_per_task.unwrap_or(1)))
        }
        "IndividualCPUCount" => drop(
            resources
                .tasks_per_node
                .get_or_insert(small(node)?.div_ceil(resources.cpus_per_task.unwrap_or(1))),
        ),
        "SPMDVariation" if value.to_uppercase().contains("MPI") => {}
        "ExclusiveExecution" if ["true", "1"].contains(&value) => request.pass("exclusive", "")?,
        "ExclusiveExecution" => {}
        "OperatingSystem"
            if below(node, "OperatingSystemName")
                .is_none_or(|it| it.eq_ignore_ascii_case("linux")) => {}
        "CPUArchitecture" => request.warn("any cluster is taken to have it; --cluster chooses")?,
        "DataStaging" => stage(request, node)?,
        other => refuse(other, "that has no counterpart here")?,
    }
    Ok(())
}

fn walk(request: &mut Request, node: Node) -> Result<()> {
    let groups =
        ["JobDefinition", "JobDescription", "JobIdentification", "Application", "Resources"];
    if groups.contains(&name(node))
        || ["POSIXApplication", "HPCProfileApplication", "SPMDApplication"].contains(&name(node))
    {
        return node.children().filter(Node::is_element).try_for_each(|child| walk(request, child));
    }
    let line = node.document().text_pos_at(node.range().start).row;
    request
        .take(name(node), &format!("line {line}: {}", name(node)), |request| apply(request, node))
}

pub fn read(request: &mut Request, text: &str) -> Result<()> {
    let document = Document::parse(text.trim_start()).context("it is not well-formed XML")?;
    let root = document.root_element();
    ensure!(
        name(root) == "JobDefinition",
        "it is XML, but its root is {} and not JSDL's JobDefinition",
        name(root)
    );
    walk(request, root)?;
    let program = request.spec.command.first_mut().context("the document names no Executable")?;
    if !program.contains('/') && request.spec.inputs.iter().any(|input| input.path == *program) {
        program.insert_str(0, "./");
    }
    if below(root, "SPMDApplication").is_some() {
        let spec = &mut request.spec;
        spec.args.splice(0..0, spec.command.drain(..));
        spec.script = Some("#!/bin/sh\nexec $DECENT_MPIRUN \"$@\"\n".into());
    }
    Ok(())
}
