# shellcheck shell=bash
# One site's Slurm cluster: a controller on the login node, and a slurmd in each node's namespaces.

create_slurm() {
    local site=$1 files=$D/$1
    (umask 077 && head -c 128 /dev/urandom >"$files/munge.key")
    mkdir "$files/slurm"
    cat >"$files/slurm.conf" <<END
ClusterName=$site
SlurmctldHost=$site
SlurmUser=root
AuthInfo=socket=/dev/shm/munge
StateSaveLocation=$files/slurm
SlurmctldPidFile=/dev/shm/slurmctld.pid
SlurmdPidFile=/dev/shm/slurmd.pid
SlurmdSpoolDir=/dev/shm/slurmd
TmpFS=/dev/shm
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
MpiDefault=pmix
ReturnToService=2
SlurmdTimeout=10
MessageTimeout=5
KillWait=5
MailProg=/bin/true
NodeName=${site}[1-$NODES] CPUs=8 RealMemory=16000 ${GPUS:+Gres=gpu:$GPUS}
GresTypes=gpu
PartitionName=main Nodes=ALL Default=YES MaxTime=2-0
END
    # Slurm wants a device for each GPU, and any will do.
    [[ -z $GPUS ]] || seq -f "Name=gpu Type=${GPUS%:*} File=/dev/tty%g" "${GPUS#*:}" >"$files/gres.conf"
}

start_munge() {
    daemon "$1" "munge-$1" munged --foreground --force --socket=/dev/shm/munge "--key-file=$D/${1:0:1}/munge.key" \
        --pid-file=/dev/shm/munge.pid --seed-file=/dev/shm/munge.seed
    await "munge on $1" test -S "/proc/$(<"$(space "$1")")/root/dev/shm/munge"
}

start_slurm() {
    local site=$1 node
    start_munge "$site"
    daemon "$site" slurmctld slurmctld -D
    for node in $(node_names "$site"); do
        # Slurm tells a reboot by the kernel's age, and would keep the node's jobs for minutes.
        alive "$(space "$node")" || [[ ! -d $D/$site/$node ]] ||
            await "Slurm" inside "$site" scontrol update "nodename=$node" state=down reason=reboot
        start_node_space "$node"
        start_munge "$node"
        daemon "$node" "slurmd-$node" slurmd -D -N "$node"
    done
}

# A node that was marked down by hand does not return by itself.
slurm_is_ready() {
    local states down
    states=$(inside "$1" sinfo -h -N -o '%N %t' | sort -u) || return
    down=$(awk '$2 ~ /^(down|drain)/ { print $1 }' <<<"$states" | paste -sd,)
    [[ -z $down ]] || inside "$1" scontrol update "nodename=$down" state=resume
    [[ $(grep -cE ' (idle|mix|alloc|comp)$' <<<"$states") == "$NODES" ]]
}
