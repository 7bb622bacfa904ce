# Prints the function, file and line of each frame from the caller of cuLaunchKernel up to main.
set debuginfod enabled off
set breakpoint pending on
break cuLaunchKernel
run
python
frame = gdb.newest_frame().older()
while frame:
    place = frame.find_sal()
    print("frame", frame.name(), place.symtab.fullname(), place.line, sep="\t")
    frame = frame.older()
end
kill
