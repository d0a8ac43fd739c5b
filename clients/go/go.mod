module vaultsudo

go 1.19
