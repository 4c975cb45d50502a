package main

type list struct{ next, length int }

//go:noinline
func length(items *list) int { return items.length }

func main() { println(length(nil)) }
