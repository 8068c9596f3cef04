# shellcheck shell=bash
# One site's TORQUE or OpenPBS cluster, from the build whose qsub is on PATH. Each space has its own
# /var/spool, where both keep their files.

ACCOUNT=scientist

# The prefix of each, by a daemon that the other lacks.
pbs_prefix() {
    local dir mark=pbs_comm
    [[ $1 != torque ]] || mark=trqauthd
    while read -rd: dir; do
        [[ -x $dir/qsub && -x $dir/../sbin/$mark ]] && realpath "$dir/.." && return
    done <<<"$PATH:"
    die "no qsub of $1 is on PATH"
}

# Both start a job with a login shell, and only these variables.
job_environment() {
    entry "$1"
    printf '%s\n' "${ENTRY[@]}" | grep -E '^(PATH|LANG|OMP|PBS_)[A-Za-z_]*='
}

qmgr_script() {
    echo "set queue $1 resources_max.walltime = 48:00:00"
    echo "set server scheduler_iteration = 1"
    echo "set server scheduling = true"
}

# TORQUE takes no jobs from root, so some sites have an account for their agent. It gets its own
# copy of the programs, since it may not be able to reach the checkout.
create_account() {
    local files=$D/$1
    chmod go+x "$D" "$files"
    { cat /etc/passwd && echo "$ACCOUNT:x:4242:65534::$files/home:/bin/bash"; } >"$files/passwd"
    chown 4242 "$files/home"
    install -d -m 1777 "$files/scratch"
    install -D -t "$files/programs" "$BIN"/decent-agent
}

create_torque() {
    local site=$1 space home
    for space in "$site" $(node_names "$site"); do
        home=$(spool "$space")/torque
        mkdir -p "$home"/{aux,checkpoint,{job,mom,sched,server}_logs,mom_priv/jobs,sched_priv/accounting} \
            "$home"/server_priv/{accounting,acl_{groups,hosts,svr,users},arrays,credentials,disallowed_types,hostlist,jobs,queues}
        install -d -m 1777 "$home"/{spool,undelivered}
        echo "$site" >"$home/server_name"
        job_environment "$site" >"$home/pbs_environment"
        # shellcheck disable=SC2016
        printf '$usecp *:/ /\n$status_update_time 2\n$check_poll_time 2\n' >"$home/mom_priv/config"
    done
    home=$(spool "$site")/torque
    node_names "$site" | sed "s/\$/ np=8${GPUS:+ gpus=${GPUS#*:} ${GPUS%:*}}/" >"$home/nodes"
    printf 'by_queue: True ALL\nstrict_fifo: false ALL\nhelp_starving_jobs false ALL\nsort_by: no_sort ALL\n' >"$home/sched_priv/sched_config"
    touch "$home"/sched_priv/{dedicated_time,holidays,resource_group}
    start_trqauthd "$site"
    daemon "$site" pbs_server pbs_server -F -f -t create
    await "TORQUE's server" inside "$site" qstat -B
    {
        printf '%s\n' "create queue batch queue_type = execution" "set queue batch "{enabled,started}" = true" \
            "set server "{"default_queue = batch","keep_completed = 300","node_check_rate = 10","node_pack = false","job_stat_rate = 5"}
        qmgr_script batch
    } | inside "$site" qmgr
    inside "$site" qterm
    await "TORQUE's server to save its settings" dead "$D/$site/pbs_server.pid"
    mv "$home/nodes" "$home/server_priv"
}

start_trqauthd() {
    alive "$D/${1:0:1}/trqauthd-$1.pid" && return
    daemon "$1" "trqauthd-$1" trqauthd -F
    await "trqauthd, which must be configured with its socket in /dev/shm" inside "$1" test -S /dev/shm/trqauthd-unix
}

start_torque() {
    local site=$1 node
    start_trqauthd "$site"
    daemon "$site" pbs_server pbs_server -F
    daemon "$site" pbs_sched env PBSDEBUG=1 pbs_sched
    for node in $(node_names "$site"); do
        start_node_space "$node"
        daemon "$node" "mom-$node" pbs_mom -F -q
    done
}

openpbs_is_ready() { [[ $(inside "$1" pbsnodes -a | grep -cE '^ *state = (free|job-)') == "$NODES" ]]; }

torque_is_ready() { node_names "$1" | inside "$1" xargs pbsnodes -c && openpbs_is_ready "$1"; }

create_openpbs() {
    local site=$1 space node prefix=${PREFIXES[openpbs]}
    for space in "$site" $(node_names "$site"); do
        mkdir -p "$(spool "$space")/pbs"
        printf '%s\n' "PBS_SERVER=$site" "PBS_EXEC=$prefix" PBS_HOME=/var/spool/pbs PBS_START_{SERVER,SCHED,COMM}=1 PBS_START_MOM=0 \
            >"$(spool "$space")/pbs.conf"
    done
    inside "$site" sh -ec "mount -t tmpfs tmpfs /etc/profile.d; mount -t tmpfs tmpfs /run; install -d -o postgres /run/postgresql; $prefix/libexec/pbs_habitat" >>"$D/$site/pbs_server.log" 2>&1
    job_environment "$site" >"$(spool "$site")/pbs/pbs_environment"
    # shellcheck disable=SC2016
    printf '$usecp *:/ /\n$min_check_poll 1\n$max_check_poll 2\n' >"$(spool "$site")/pbs/mom_priv/config"
    for node in $(node_names "$site"); do
        cp -a "$(spool "$site")"/pbs/{aux,checkpoint,mom_logs,mom_priv,spool,undelivered,pbs_environment} "$(spool "$node")/pbs"
    done
    start_openpbs "$site"
    await "OpenPBS's server" inside "$site" qstat -B
    {
        node_names "$site" | sed 's/.*/create node & resources_available.ncpus = 8/'
        echo "set server node_fail_requeue = 10"
        qmgr_script workq
    } | inside "$site" qmgr
}

start_openpbs() {
    local site=$1 node
    inside "$site" sh -c 'mountpoint -q /run || { mount -t tmpfs tmpfs /run && install -d -o postgres /run/postgresql; }'
    daemon "$site" pbs_comm pbs_comm -N
    daemon "$site" pbs_server pbs_server -N
    daemon "$site" pbs_sched pbs_sched -N
    for node in $(node_names "$site"); do
        start_node_space "$node"
        daemon "$node" "mom-$node" pbs_mom -N
    done
}
