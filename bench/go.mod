module github.com/snowfence/snowfence/bench

go 1.26.0

require github.com/snowfence/snowfence v0.0.0

replace github.com/snowfence/snowfence => ../
