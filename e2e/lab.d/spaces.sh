# shellcheck shell=bash
# Namespaces, their network, and the processes in them.
#
# The world holds the sites, and each site its nodes. They nest as PID namespaces, so killing the
# first process of one is a power cut for all that is inside. A pid file holds a pid of the host's.

# The pid file of a site (a), a node (a2) or the world.
space() {
    case $1 in
    world) echo "$D/world.pid" ;;
    ?) echo "$D/$1/site.pid" ;;
    *) echo "$D/${1:0:1}/$1.pid" ;;
    esac
}

number() { echo $(($(printf %d "'$1") - 96)); }

spool() { echo "$D/${1:0:1}/spool/$1"; }

node_names() { seq -f "$1%g" "$NODES"; }

backend() { echo "${BACKENDS[($(number "$1") - 1) % ${#BACKENDS[@]}]}"; }

# A site's address as other sites see it.
address() { echo "10.77.0.$(number "$1")"; }

# A pid file's process is told from a later one with its pid by when it started.
alive() {
    local pid started stat
    read -r pid 2>/dev/null <"$1" && read -r started 2>/dev/null <"$1.started" || return 1
    read -ra stat 2>/dev/null <"/proc/$pid/stat" && [[ ${stat[21]} == "$started" && ${stat[2]} != Z ]]
}

# await WHAT COMMAND…
await() {
    local what=$1 deadline=$((SECONDS + 120))
    shift
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || die "gave up waiting for $what"
        sleep 0.1
    done
}

dead() { ! alive "$1"; }

stop() {
    if alive "$1"; then
        kill -KILL "$(<"$1")" 2>/dev/null || true
        await "$1 to die" dead "$1"
    fi
    rm -f "$1.started"
}

# Runs before the process enters its mount namespace, while /proc is still the host's.
# shellcheck disable=SC2016
note_pid='read -ra stat </proc/self/stat; echo "${stat[0]}" >"$0"; echo "${stat[21]}" >"$0.started"; exec "$@"'

# detach PARENT PID_FILE [WRAPPER… --] COMMAND…: starts a process in a PID namespace, or the host's.
detach() {
    local enter=() pid_file=$2 wrapper=()
    [[ $1 == host ]] || enter=(nsenter --target "$(<"$(space "$1")")" --pid)
    shift 2
    [[ $1 != unshare ]] || while [[ ${wrapper[*]: -1} != -- ]]; do wrapper+=("$1") && shift; done
    rm -f "$pid_file.started"
    (cd / && "${enter[@]}" setsid -f "${wrapper[@]}" bash -c "$note_pid" "$pid_file" "$@") </dev/null >>"${pid_file%.pid}.log" 2>&1
    until [[ -s $pid_file.started ]]; do sleep 0.01; done
}

# The words that run a command in a space's other namespaces, with a clean environment.
entry() {
    local site=${1:0:1} prefix
    prefix=${PREFIXES[$(backend "$site")]-}
    ENTRY=(nsenter --target "$(<"$(space "$1")")" --net --uts --mount "${@:2}" env -i
        "PATH=$D/$site/bin:${prefix:+$prefix/bin:$prefix/sbin:}$PATH" PBS_CONF_FILE=/var/spool/pbs.conf "HOME=$D/$site/home" USER=root LANG=C.UTF-8
        "SLURM_CONF=$D/$site/slurm.conf" "KUBECONFIG=$D/$site/admin.kubeconfig"
        "OMPI_MCA_btl=tcp,self" OMPI_MCA_pml=ob1 OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_rmaps_base_oversubscribe=1
        OMPI_MCA_btl_tcp_if_include=192.168.0.0/24 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMP_NUM_THREADS=1)
}

# inside SPACE COMMAND…
inside() {
    entry "$1" --pid "--wdns=$PWD"
    "${ENTRY[@]}" "${@:2}"
}

# daemon SPACE NAME COMMAND…: starts it unless it is running.
daemon() {
    local pid_file=$D/${1:0:1}/$2.pid
    alive "$pid_file" && return
    entry "$1"
    detach "$1" "$pid_file" "${ENTRY[@]}" "${@:3}"
}

# network SPACE: runs the `ip` commands on standard input there.
network() { nsenter --target "$(<"$(space "$1")")" --net ip -batch -; }

# new_space NAME PARENT SETUP: SETUP is a line of shell that runs inside it first.
new_space() {
    local pid_file
    pid_file=$(space "$1")
    detach "$2" "$pid_file" unshare --pid --fork --net --uts --mount -- \
        bash -c "mount -t proc proc /proc && echo $1 >/proc/sys/kernel/hostname && ip link set lo up && $3 && exec tini -- sleep infinity"
    await "the namespaces of $1" grep -qx tini "/proc/$(<"$pid_file")/comm"
}

# plug SPACE PARENT ADDRESS MAC: joins a space to its parent's bridge.
plug() {
    # The kernel may not have cleared away the cable of a space that has just died.
    network "$2" <<<"link delete to-$1" 2>/dev/null || true
    ip link add "to-$1" netns "$(<"$(space "$2")")" type veth peer name eth0 address "$4" netns "$(<"$(space "$1")")"
    network "$2" <<<"link set to-$1 master switch up"
    network "$1" <<<"address add $3/24 dev eth0"$'\n'"link set eth0 up"
}

start_world() {
    new_space world host true
    network world <<<$'link add switch type bridge\nlink set switch up'
}

# MPI leaves files in /dev/shm when it is killed, so each space has its own.
private_mounts() {
    mkdir -p "$(spool "$1")"
    [[ ! -f $D/${1:0:1}/passwd ]] || echo -n "mount --bind $D/${1:0:1}/passwd /etc/passwd && "
    echo "mount --bind $D/${1:0:1}/hosts /etc/hosts && mount -t tmpfs tmpfs /dev/shm && mount --bind $(spool "$1") /var/spool"
}

start_site_space() {
    local site=$1 n
    alive "$(space "$site")" && return
    {
        echo "127.0.0.1 localhost"
        echo "192.168.0.1 $site"
        for ((n = 1; n <= NODES; n++)); do echo "192.168.0.$((n + 10)) $site$n"; done
    } >"$D/$site/hosts"
    new_space "$site" world "$(private_mounts "$site")"
    plug "$site" world "$(address "$site")" "$(printf '02:77:00:00:00:%02x' "$(number "$site")")"
    network "$site" <<<$'link add switch address 02:77:00:00:01:00 type bridge\naddress add 192.168.0.1/24 dev switch\nlink set switch up'
}

start_node_space() {
    local site=${1:0:1} node=$1 sensors=$D/${1:0:1}/$1/class/hwmon/hwmon0
    alive "$(space "$node")" && return
    mkdir -p "$sensors"
    echo coretemp >"$sensors/name"
    echo 100000 >"$sensors/temp1_crit"
    heat "$node" 45
    # UCX finds its interfaces in /sys, which shows those of the namespace that mounted it.
    ln -sfn /dev/shm/sys/class/net "$D/$site/$node/class/net"
    new_space "$node" "$site" "$(private_mounts "$node") && mount --mkdir -t sysfs sysfs /dev/shm/sys && mount --bind $D/$site/$node/class /sys/class"
    plug "$node" "$site" "192.168.0.$((${node:1} + 10))" "$(printf '02:77:00:00:01:%02x' "${node:1}")"
}

heat() {
    awk -v degrees="$2" 'BEGIN { printf "%d\n", degrees * 1000 }' >"$D/${1:0:1}/$1/class/hwmon/hwmon0/temp1_input"
}

# Packets vanish, as they do when a cable is cut far away: nobody is told.
cut_off() {
    if (($# == 1)); then
        network world <<<"link set to-$1 nomaster"
    else
        network "$1" <<<"neighbour replace $(address "$2") lladdr 02:77:ff:ff:ff:ff dev eth0 nud permanent"
        network "$2" <<<"neighbour replace $(address "$1") lladdr 02:77:ff:ff:ff:ff dev eth0 nud permanent"
    fi
}

heal() {
    local site
    for site in "${SITES[@]}"; do
        alive "$(space "$site")" || continue
        network world <<<"link set to-$site master switch"
        network "$site" <<<"neighbour flush dev eth0 nud all"
    done
}
