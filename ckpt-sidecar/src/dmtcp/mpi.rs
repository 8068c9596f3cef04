//! The settings under which Open MPI and MPICH can be saved and moved. Their defaults crash.

use super::anchor::{Anchor, Layout};
use crate::allocation::{self, NODE_FILE};
use std::{
    ffi::OsStr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    OpenMpi,
    Mpich,
}

/// The programs that a name may stand for, in order.
pub fn on_path(name: &OsStr) -> impl Iterator<Item = PathBuf> + use<> {
    let dirs: Vec<PathBuf> = match name.as_encoded_bytes().contains(&b'/') {
        true => vec![".".into()],
        false => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect(),
    };
    let runs = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let name = name.to_owned();
    dirs.into_iter().map(move |dir| dir.join(&name)).filter(runs)
}

/// The files in the anchor that list the job's nodes.
pub fn host_files(layout: &Layout) -> [(&'static str, String); 3] {
    let listed = |flavour: Flavour| {
        flavour.list(layout.nodes().into_iter().map(|(_, host, tasks)| (host, tasks)))
    };
    let total: u32 = layout.groups.iter().map(|group| group.tasks).sum();
    let first_names: Vec<&str> = layout.groups.iter().map(|group| &*group.name).collect();
    [
        (NODE_FILE, allocation::listing(total, &first_names)),
        (Flavour::OpenMpi.host_file(), listed(Flavour::OpenMpi)),
        (Flavour::Mpich.host_file(), listed(Flavour::Mpich)),
    ]
}

impl Flavour {
    pub fn of_launcher(path: &Path) -> Option<Self> {
        match path.canonicalize().ok()?.file_name()?.to_str()? {
            "orterun" => Some(Self::OpenMpi),
            "mpiexec.hydra" => Some(Self::Mpich),
            _ => None,
        }
    }

    /// By the libraries that it links.
    pub fn of_program(name: &str) -> Option<Self> {
        let listed = Command::new("ldd")
            .arg(on_path(name.as_ref()).next()?)
            .stdin(Stdio::null())
            .output()
            .ok()?;
        let libraries = [
            ("libmpi.so.40", Self::OpenMpi),
            ("libmpi.so.12", Self::Mpich),
            ("libmpich.so", Self::Mpich),
        ];
        let listed = String::from_utf8_lossy(&listed.stdout);
        libraries.into_iter().find(|(name, _)| listed.contains(name)).map(|(_, flavour)| flavour)
    }

    /// That of the first `mpirun` on PATH.
    pub fn usual() -> Option<Self> {
        Self::of_launcher(&on_path("mpirun".as_ref()).next()?)
    }

    pub fn launcher(self) -> Option<PathBuf> {
        let names = ["mpirun", "mpiexec.hydra", "orterun"].into_iter();
        names
            .flat_map(|name| on_path(name.as_ref()))
            .find(|path| Self::of_launcher(path) == Some(self))
    }

    fn host_file(self) -> &'static str {
        match self {
            Self::OpenMpi => "hosts.openmpi",
            Self::Mpich => "hosts.mpich",
        }
    }

    fn list<'a>(self, hosts: impl Iterator<Item = (&'a str, u32)>) -> String {
        let between = if self == Self::OpenMpi { " slots=" } else { ":" };
        hosts.map(|(host, tasks)| format!("{host}{between}{tasks}\n")).collect()
    }

    /// The options that start so many tasks on each of these hosts.
    pub fn placing(self, hosts: &[(&str, u32)]) -> [String; 4] {
        let listed: Vec<String> =
            hosts.iter().map(|(host, tasks)| format!("{host}:{tasks}")).collect();
        let option = if self == Self::OpenMpi { "--host" } else { "-hosts" };
        [
            option.into(),
            listed.join(","),
            "-n".into(),
            hosts.iter().map(|host| host.1).sum::<u32>().to_string(),
        ]
    }

    /// The launcher, set to start its daemons through the sidecar, to bind nothing to this node's
    /// hardware, and to talk only by TCP and shared memory.
    pub fn command(self, launcher: &Path, anchor: &Anchor) -> Command {
        let (dir, name) =
            (launcher.parent().unwrap_or(Path::new(".")), launcher.file_name().unwrap_or_default());
        // The plugin lets a launcher through in this form.
        let mut command = Command::new(dir.join(".").join(name));
        let (agent, hosts, buffer) = (
            anchor.join("bin/decent-rsh"),
            anchor.join(self.host_file()),
            socket_buffer().to_string(),
        );
        // Both would otherwise see Slurm, and launch through it.
        command
            .env_remove("SLURM_JOBID")
            .env_remove("SLURM_NODELIST")
            .env("HWLOC_COMPONENTS", "-linuxio");
        if self == Self::Mpich {
            command
                .args(["-rmk", "user", "-launcher", "rsh", "-launcher-exec"])
                .arg(agent)
                .env("HYDRA_HOST_FILE", hosts);
            command.envs([
                ("UCX_MEM_EVENTS", "no"),
                ("UCX_TLS", "tcp,self"),
                ("UCX_TCP_SNDBUF", &buffer),
                ("UCX_TCP_RCVBUF", &buffer),
                ("FI_PROVIDER", "tcp"),
                ("MPIR_CVAR_NOLOCAL", "1"),
            ]);
            return command;
        }
        let settings = [
            ("plm", "rsh"),
            ("plm_rsh_no_tree_spawn", "1"),
            ("plm_rsh_num_concurrent", "100000"),
            ("orte_leave_session_attached", "1"),
            ("ras", "^slurm,tm,lsf,gridengine"),
            ("rtc", "^hwloc"),
            ("hwloc_base_binding_policy", "none"),
            ("rmaps_base_oversubscribe", "1"),
            ("pml", "ob1"),
            ("osc", "^ucx,rdma"),
            ("btl", "self,vader,tcp"),
            ("btl_vader_single_copy_mechanism", "none"),
            ("btl_tcp_sndbuf", &buffer),
            ("btl_tcp_rcvbuf", &buffer),
            ("mpi_preconnect_mpi", "1"),
        ];
        command
            .envs(settings.map(|(name, value)| (format!("OMPI_MCA_{name}"), value)))
            .env("PMIX_MCA_gds", "hash");
        let paths = [
            ("plm_rsh_agent", agent),
            ("orte_default_hostfile", hosts),
            ("orte_tmpdir_base", anchor.join("mpi")),
            ("btl_vader_backing_directory", anchor.path().into()),
        ];
        command.envs(paths.map(|(name, path)| (format!("OMPI_MCA_{name}"), path)));
        // Forwarding an empty input kills the job at its first checkpoint after a restart.
        if std::fs::read_link("/proc/self/fd/0").is_ok_and(|input| input == Path::new("/dev/null"))
        {
            command.args(["--stdin", "none"]);
        }
        command
    }
}

/// A restart must fit all that was in flight into one send buffer, which the kernel limits. It
/// doubles what is asked for, at each end.
fn socket_buffer() -> u64 {
    let limit = std::fs::read_to_string("/proc/sys/net/core/wmem_max")
        .ok()
        .and_then(|limit| limit.trim().parse().ok());
    limit.unwrap_or(212_992_u64).min(16 << 20) / 4
}
