# shellcheck shell=bash
# Whole sites: a control plane, a cluster, an operator and an agent, joined in a full mesh.

# Runs a function for every site at once, and fails if any fails.
each_site() {
    local site pid pids=() failed=0
    for site in "${SITES[@]}"; do
        (
            trap - EXIT
            "$1" "$site"
        ) &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid" || failed=1; done
    return "$failed"
}

# batch SITE FORMAT: runs the function of that name for the site's batch system, if it has one.
batch() { [[ $(backend "$1") == local ]] || "${2/\%s/$(backend "$1")}" "$1"; }

create_site() {
    local site=$1
    mkdir -p "$D/$site"/{bin,home}
    [[ ! $(backend "$site") =~ torque|openpbs && $site != "$PODS" ]] || create_account "$site"
    start_site_space "$site"
    create_kubernetes "$site"
    batch "$site" create_%s
    batch "$site" start_%s
    start_kubernetes "$site"
    if [[ $site == "$PODS" ]]; then
        start_pods "$site"
        return
    fi
    install_operator "$site" 2> >(grep -v 'v1 Endpoints is deprecated' >&2)
    inside "$site" decent-operator identity --site "$site" >"$D/$site/ca.pem"
}

subsystems() {
    local site=$1 other launcher='srun --mpi=pmix'
    [[ $(backend "$site") == slurm ]] || launcher='mpirun --bind-to none -n {tasks}'
    for other in "${MESHED[@]}"; do
        printf -- '---\napiVersion: decentsched.io/v1alpha1\nkind: Subsystem\nmetadata: {name: "%s"}\nspec:\n' "$other"
        if [[ $other == "$site" ]]; then
            echo "  profile: {launcher: '$launcher', checkpoints: {scratch: '$D/$site/scratch'}, software: [{name: lammps}, {name: gromacs}]}"
            echo "  tenants:"
            printf '    - {site: "%s", namespaces: [default]}\n' "${MESHED[@]}"
        else
            printf '  peer:\n    site: "%s"\n    address: %s:7443\n    ca: |\n' "$other" "$(address "$other")"
            sed 's/^/      /' "$D/$other/ca.pem"
        fi
    done
}

# The words that run a site's agent.
agent_words() {
    AGENT=(decent-agent)
    [[ ! -f $D/$1/passwd ]] || AGENT=("USER=$ACCOUNT" setpriv --reuid "$ACCOUNT" --regid nogroup --clear-groups "$D/$1/programs/decent-agent")
}

enrol_agent() {
    agent_words "$1"
    inside "$1" env "${AGENT[@]}" enrol <<<"$2"
}

join_site() {
    local site=$1
    [[ $site != "$PODS" ]] || return 0
    subsystems "$site" | kube "$site" apply -f - >/dev/null
    start_operator "$site" operator
    await "the agent of $site to enrol" enrol_agent "$site" "$(inside "$site" decent-operator invite "$site" --address 127.0.0.1:7443)"
    start_agent "$site"
}

# start_operator SITE NAME. A test can add options and variables in SITE/operator.options and .env.
start_operator() {
    local site=$1 more=() variables=()
    [[ ! -f $D/$site/operator.options ]] || mapfile -t more <"$D/$site/operator.options"
    [[ ! -f $D/$site/operator.env ]] || mapfile -t variables <"$D/$site/operator.env"
    daemon "$site" "$2" env "KUBECONFIG=$D/$site/operator.kubeconfig" "${variables[@]}" \
        decent-operator run --site "$site" --store "$D/$site/store" --lease "$LEASE" --replica "$2" "${more[@]}"
}

start_agent() {
    local variables=()
    [[ ! -f $D/$1/agent.env ]] || mapfile -t variables <"$D/$1/agent.env"
    agent_words "$1"
    daemon "$1" agent env "${variables[@]}" "${AGENT[@]}" \
        run --backend "$(backend "$1")" --poll 1s --spool-delay 2s --nodes "$NODES" --cpus 8
}

subsystems_are_ready() {
    [[ $(kube "$1" get subsystems -o 'jsonpath={.items[?(@.status.nodes=='"$NODES"')].status.conditions[0].status}' | grep -o True | wc -l) == "${#MESHED[@]}" ]]
}

await_site() {
    await "the nodes of $1" batch "$1" %s_is_ready
    [[ $1 == "$PODS" ]] || await "the Subsystems of $1" subsystems_are_ready "$1"
}

# Slurm would take half a minute to notice, and TORQUE's scheduler would hang on the node for three.
kill_node() {
    local site=${1:0:1}
    [[ ${2-} == --unseen || $(backend "$site") != torque ]] || inside "$site" pbsnodes -o "$1"
    stop "$(space "$1")"
    [[ ${2-} == --unseen ]] || ! alive "$D/$site/slurmctld.pid" ||
        inside "$site" scontrol update "nodename=$1" state=down reason=power
}

kill_site() {
    [[ -d $D/$1 ]] || return 0
    stop "$(space "$1")"
    mkdir -p "$D/.off"
    mv "$D/$1" "$D/.off/$1"
}

is_serving() { inside "$1" bash -c ': </dev/tcp/127.0.0.1/7443'; }

start_site() {
    local site=$1
    [[ -d $D/$site ]] || mv "$D/.off/$site" "$D/$site"
    start_site_space "$site"
    batch "$site" start_%s
    start_kubernetes "$site"
    [[ ${2-} != --restored ]] || inside "$site" decent-operator restored
    start_operator "$site" operator
    start_agent "$site"
    await "the operator of $site" is_serving "$site"
    await "the nodes of $site" batch "$site" %s_is_ready
}
