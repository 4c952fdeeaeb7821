# shellcheck shell=sh
# PID 1 of a sandbox. Its exit kills every other process. After the command exits, it sends SIGTERM to the remaining
# processes and waits up to 2 s, because an agent's helper processes save their sessions on SIGTERM.
[ $$ -eq 1 ] || exit 125
# In a new network namespace, descriptor 4 is threadcrew's executable, and 3 is the socket that takes the listeners.
if [ -n "$THREADCREW_PORTS" ]; then
    # shellcheck disable=SC2086
    /proc/self/fd/4 sandbox-listeners $THREADCREW_PORTS <&3 || exit 125
    exec 3<&- 4<&-
    unset THREADCREW_PORTS
fi
# Set inside the user namespace, the limit counts only this sandbox. dash's option is -p.
# shellcheck disable=SC3045
[ -z "$THREADCREW_MAX_THREADS" ] || ulimit -u "$THREADCREW_MAX_THREADS" 2>/dev/null || ulimit -p "$THREADCREW_MAX_THREADS" 2>/dev/null
temporary_directories=$THREADCREW_TEMPORARY_DIRECTORIES
unset THREADCREW_MAX_THREADS THREADCREW_TEMPORARY_DIRECTORIES
"$@"
code=$?
# The command may fail on a full directory before the resource monitor has seen it.
# shellcheck disable=SC2086,SC2016
[ $code -eq 0 ] || stat -fc '%a %n' $temporary_directories 2>/dev/null | while read -r free_blocks path; do
    [ "$free_blocks" != 0 ] || printf '`%s` was full. Its size is half of `task_memory_mb`.\n' "$path" >&2
done
exec 2>/dev/null
kill -TERM -1 || exit $code
poll_count=0
while [ $((poll_count += 1)) -le 100 ] && kill -0 -1; do sleep 0.02; done
exit $code
