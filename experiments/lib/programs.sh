# Building and starting programs, and stopping them.

# Ends the whole script, also from inside $(...) or a pipe.
DIED=70
die() {
    echo "reproduce: $1" >&2
    kill -USR1 $$
    exit $DIED
}

# However the script ends, its runs save a checkpoint first, so the same command resumes them.
stop_runs_with_the_script() {
    trap 'stop_runs 130' INT
    trap 'stop_runs 143' TERM HUP
    trap 'stop_runs 1' USR1
    trap '(($? == DIED)) || die "line $LINENO of ${BASH_SOURCE[0]} failed"' ERR
}

stop_runs() {
    trap '' INT TERM HUP USR1
    jobs -pr | xargs -r kill 2>/dev/null || true
    wait
    exit "$1"
}

PROGRAMS=${BUILD:-$ROOT/build}
NIBBLE=$PROGRAMS/nibble

# Brings a program up to date, and says whether it is there.
build() {
    [[ $BUILD ]] || "$ROOT/scripts/build" build "$1" >&2 || return
    [[ -x $PROGRAMS/$1 ]]
}

# Replaces this shell by nibble: RANKS ARGUMENTS... A small run keeps to one core for each rank.
become_nibble() {
    local launcher=() threads=(--threads 1)
    (($1 == 1)) || launcher=(mpirun --oversubscribe --bind-to none -n "$1")
    [[ ! $FULL || $QUICK ]] || threads=()
    # Containers have no user but root.
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    exec "${launcher[@]}" "$NIBBLE" "${@:2}" "${threads[@]}" </dev/null
}
